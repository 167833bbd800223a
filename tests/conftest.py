import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests run in parallel processes, and small tensors gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_user_directories(tmp_path_factory):
    """Redirect the user's cache and gallery to temporary directories."""
    os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))
    for variable in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        os.environ[variable] = str(tmp_path_factory.mktemp(variable.lower()))


@pytest.fixture(scope="session")
def samples():
    """The directory of real dataset samples. Skips the test if ANYFACE_SAMPLES is unset."""
    if "ANYFACE_SAMPLES" not in os.environ:
        pytest.skip("ANYFACE_SAMPLES is not set")
    return Path(os.environ["ANYFACE_SAMPLES"]).resolve()


@pytest.fixture
def anyface(monkeypatch, capsys):
    """A function that runs the CLI in this process and returns its exit status and output."""
    from anyface_pl.cli.main import main

    def run_command(*arguments):
        monkeypatch.setattr("sys.argv", ["anyface", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = "".join(capsys.readouterr())
        exit_code = exit_info.value.code
        return (1, output + exit_code) if isinstance(exit_code, str) else (exit_code or 0, output)

    return run_command
