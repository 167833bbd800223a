from importlib.metadata import version
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--show", "model=van_fcos"], "# model=van_fcos"),
        (["--cfg", "job"], "mix: demo"),
        (["data=a", "--cfg", "job", "--resolve", "-p", "datamodule", "seed=7"], "seed: 7"),
        (["--info", "defaults", "experiment=van_fcos_paper"], "experiment/van_fcos_paper"),
        (["-sc", "install=bash"], "hydra_bash_completion anyface"),
    ],
)
def test_flag_prints_without_training(anyface, arguments, expected_text):
    status, output = anyface("train", *arguments)
    assert status == 0 and expected_text in output, output
    assert not Path("runs").exists() and not Path("outputs").exists()


def test_version_flag_prints_package_version(anyface):
    assert anyface("--version") == (0, f"anyface {version('anyface_pl')}\n")


@pytest.mark.parametrize(
    ("command_line", "expected_words"),
    [
        ("anyface pre", ["predict", "prepare"]),
        ("anyface train model=van", ["model=van_fcos"]),
        ("anyface train seed=0,1 -m experiment=yolov3_c", ["experiment=yolov3_cofw"]),
        ("anyface train data=a trainer.max_st", ["trainer.max_steps="]),
        ("anyface train experiment=cpu/l", ["experiment=cpu/lfpw_yolov3"]),
        ("anyface train opt", ["optim.", "optim="]),
        ("anyface predict ph", []),
    ],
)
def test_shell_completion(anyface, monkeypatch, command_line, expected_words):
    monkeypatch.setenv("COMP_LINE", command_line)
    status, output = anyface("-sc", "query=bash")
    assert (status, output.split()) == (0, expected_words)
