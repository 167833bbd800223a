"""Run directories that release 0.1.0 wrote: the same job, finished and stopped at step 5."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from anyface_pl import load
from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import open_composer
from anyface_pl.runs.run_directory import RunDirectory
from tests.launch.run_assertions import read_logged_values, read_run_state

ARCHIVE_PATH = Path(__file__).parents[1] / "fixtures" / "version_1" / "runs.tar.xz"


@pytest.fixture
def train_command(isolated_environment):
    """Extracts the runs and their dataset, and returns the command that started them."""
    shutil.unpack_archive(ARCHIVE_PATH, filter="data")
    overrides = json.loads(Path("finished/run.json").read_text())["overrides"]
    return ["train", *(f"{key}={value}" for key, value in overrides.items() if key != "run_dir")]


def test_finished_run_loads_reports_and_is_unchanged(anyface, train_command):
    original_files = {path: path.read_bytes() for path in Path("finished").iterdir()}
    status, output = anyface(*train_command, "run_dir=finished")
    assert status == 0 and "finished already" in output, output
    assert original_files == {path: path.read_bytes() for path in original_files}
    assert load("finished/best.ckpt").description.dataset_checksums.keys() == {"demo"}
    status, output = anyface("report", "finished", "unfinished", "--out", "report")
    assert status == 0 and "demo/ap50" in Path("report/report.csv").read_text(), output


def test_unfinished_run_resumes_to_weights_of_finished_run(anyface, train_command):
    status, output = anyface(*train_command, "run_dir=unfinished")
    assert status == 0 and "Resuming at step 5 " in output, output
    assert list(read_run_state("unfinished").validations) == ["4", "8"]
    assert [step for step, _ in read_logged_values("unfinished", "loss/total")] == [*range(1, 9)]
    actual, expected = (torch.load(f"{name}/last.ckpt") for name in ("unfinished", "finished"))
    # The fixture was computed on one particular CPU, so the comparison cannot be bitwise.
    for key in ("state_dict", "current_model_state"):
        torch.testing.assert_close(actual[key], expected[key], rtol=1e-2, atol=2e-3)


def test_fine_tuning_run_resumes_after_init_became_deeper(anyface, train_command):
    deeper_command = [argument.replace("[0,0,0,0]", "[0,0,0,1]") for argument in train_command]
    assert anyface(*deeper_command, "run_dir=deeper")[0] == 0
    path, init = Path("unfinished/run.json"), {"init": "deeper/best.ckpt"}
    payload = json.loads(path.read_text())
    path.write_text(
        json.dumps(payload | {key: payload[key] | init for key in ("settings", "overrides")})
    )
    status, output = anyface(*train_command, "init=deeper/best.ckpt", "run_dir=unfinished")
    assert status == 0 and "Resuming at step 5 " in output, output
    assert load("unfinished").description.architecture["backbone"]["depths"] == [0, 0, 0, 0]


@pytest.mark.parametrize("override", ["optim.lr=0.5", "teacher=finished/best.ckpt"])
def test_changed_or_new_setting_is_rejected(anyface, train_command, override):
    status, output = anyface(*train_command, "run_dir=unfinished", override)
    assert status == 1 and f"{override.partition('=')[0]}: " in output


def test_run_of_every_preset_is_resumable(train_command):
    payload = json.loads(Path("unfinished/run.json").read_text())
    for overrides, settings in json.loads(Path("settings.json").read_text()).items():
        Path("unfinished/run.json").write_text(json.dumps(payload | {"settings": settings}))
        with open_composer() as composer:
            job = composer.compose_job([*overrides.split(), "run_dir=unfinished"])
        assert RunDirectory.from_job(job).find_resumable_state(job).step == 5


def compose_resumed_job(*overrides):
    with open_composer() as composer:
        job = composer.compose_job([*overrides, "run_dir=finished"])
    assert RunDirectory.from_job(job).find_resumable_state(job).is_complete
    return job


def store_preset_run(preset, **overrides):
    """Make `finished` a run with the version 1 settings of `preset` and these overrides."""
    path, settings = Path("finished/run.json"), json.loads(Path("settings.json").read_text())
    changes = {"settings": settings[f"model={preset} data=wider"], "overrides": overrides}
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_finished_run_without_last_checkpoint_is_accepted(train_command):
    Path("finished/last.ckpt").unlink()
    compose_resumed_job(*train_command[1:])


@pytest.mark.parametrize(
    ("experiment", "preset"), [("anyface_paper", "anyface_m"), ("swift/detector", "anyface_swift")]
)
def test_run_of_changed_experiment_retains_stored_recipe(train_command, experiment, preset):
    store_preset_run(preset, experiment=experiment)
    config = compose_resumed_job(f"experiment={experiment}").config
    assert config["module"]["init"] is None and config["loss"]["learnt_terms"] is None
    assert config["datamodule"]["mix"] == "wider"
    with pytest.raises(UserError, match=r"other settings:\n  optim\.lr: \S+ -> 0.5\nRestore"):
        compose_resumed_job(f"experiment={experiment}", "optim.lr=0.5")
    with pytest.raises(UserError, match="other settings"):
        compose_resumed_job("experiment=van_fcos_paper")
