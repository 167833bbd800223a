import os
import sys
from pathlib import Path

import pytest

from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.shards.manifest import DatasetInfo
from tests.batch_factories import write_solid_color_dataset
from tests.launch.fault_injection import FAULT_INJECTOR_OVERRIDE
from tests.model_factories import TINY_OVERRIDES


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """Two datasets with one shard per split: `demo` labels every task, and `flat` only boxes."""
    root = tmp_path_factory.mktemp("shards")
    prepare_demo(root / "demo", image_count=40)
    image_counts = {"train": 9, "dev": 1, "val": 2}
    write_solid_color_dataset(root / "flat", DatasetInfo("flat"), image_counts)
    return root


@pytest.fixture(scope="session")
def base_overrides(data_root):
    """Eight steps on a mixture with mosaic, validated at steps 4 and 8."""
    return [
        *TINY_OVERRIDES,
        f"data.root={data_root}",
        "data.mix=demo:2+flat:1",
        "augment=mosaic",
        "trainer.max_steps=8",
        "trainer.val_check_interval=4",
        "trainer.log_every_n_steps=1",
        "logger=csv",
        FAULT_INJECTOR_OVERRIDE,
    ]


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("ANYFACE_SITE", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def empty_charts(monkeypatch):
    """Rendering charts takes half of a short run. The module-scoped reference runs render them."""

    def save_empty_chart(figure, target, **options):
        if isinstance(target, Path):
            target.touch()

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save_empty_chart)


@pytest.fixture
def run_train(anyface, base_overrides):
    """Runs `anyface train` with further arguments, checks its status, and returns its output."""

    def run_command(*arguments, status=0):
        exit_status, output = anyface("train", *base_overrides, *arguments)
        assert exit_status == status, output
        return output

    return run_command


@pytest.fixture
def write_user_package(tmp_path, monkeypatch):
    """Writes modules of the importable package `user_package`, given as name=source."""
    monkeypatch.syspath_prepend(tmp_path / "user_code")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    package_directory = tmp_path / "user_code" / "user_package"
    package_directory.mkdir(parents=True)

    def write_modules(**sources):
        for name, source in {"__init__": "", **sources}.items():
            (package_directory / f"{name}.py").write_text(source)
        for name in [name for name in sys.modules if name.startswith("user_package")]:
            del sys.modules[name]

    yield write_modules
    write_modules()
