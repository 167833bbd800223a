from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir

from anyface_pl.launch.config_composer import compose_job
from anyface_pl.runs.job_spec import find_differing_keys
from anyface_pl.training.schedule import TrainingSchedule


@pytest.fixture
def config_directory(tmp_path):
    directory = tmp_path / "my conf"
    for name, text in {
        "experiment/mine": "# @package _global_\ndata: {mix: mine}\ntrainer: {max_steps: 77}",
        "data/both": "# @package _global_\ndata: {mix: a+b}",
        "primary": "defaults: [config, _self_]\nseed: 5",
        "experiment/nested": "# @package _global_\na: " + "[" * 2000 + "]" * 2000,
    }.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{name}.yaml").write_text(text)
    return directory


def test_default_job_is_demo():
    config = compose_job([]).config
    assert (config["data"]["mix"], config["run_dir"]) == ("demo", str(Path("runs/demo").resolve()))


@pytest.mark.parametrize(
    ("override", "expected_mix"),
    [("data=my-set", "my-set"), ("data=2024", "2024"), ("data.mix=a:2+b:1", "a:2+b:1")],
)
def test_dataset_without_yaml_has_no_demo_values(override, expected_mix):
    config = compose_job([override]).config
    assert config["data"]["mix"] == expected_mix and config["data"]["image_size"] > 128
    assert config["trainer"]["max_steps"] is None and config["data"]["demo_images"] is None


def test_user_configs_are_found_and_max_epochs_override_replaces_max_steps(config_directory):
    config = compose_job(["experiment=mine"], config_directory).config
    assert (config["data"]["demo_images"], config["trainer"]["max_steps"]) == (None, 77)
    config = compose_job(["experiment=mine", "trainer.max_epochs=3"], config_directory).config
    assert TrainingSchedule.from_trainer_config(config["trainer"], 10).max_steps == 30
    assert compose_job(["data=both"], config_directory).config["data"]["mix"] == "a+b"


def test_config_name_selects_user_primary_config(anyface, config_directory):
    arguments = (
        "--config-dir",
        config_directory,
        "--config-name",
        "primary",
        "experiment=van_fcos_paper",
    )
    for flags in (["--show"], ["--cfg", "job"]):
        status, output = anyface("train", *arguments, *flags)
        assert status == 0 and "seed: 5" in output and "name: van_fcos" in output, output


def test_deeply_nested_config_is_rejected(anyface, config_directory):
    status, output = anyface("train", "--config-dir", config_directory, "experiment=nested")
    assert status == 1 and "nesting limit" in output


def test_paths_need_no_quoting():
    config = compose_job(["run_dir=my runs/a=1,b (é)", "init=runs/x=1,y=2/best.ckpt"]).config
    assert config["run_dir"].endswith("/my runs/a=1,b (é)")
    assert config["init"] == "runs/x=1,y=2/best.ckpt"


def test_runtime_keys_are_not_settings():
    overrides = ["data=a", "+note=${data.root}/x"]
    job = compose_job(overrides)
    moved_job = compose_job(
        [*overrides, "data.root=/x", "data.workers=9", "launcher=slurm", "logger=csv"]
    )
    assert moved_job.settings == job.settings
    assert moved_job.config["run_dir"] == job.config["run_dir"]
    changed_job = compose_job([*overrides, "seed=1", "optim.lr=0.5", "teacher=a.ckpt"])
    assert find_differing_keys(job.settings, changed_job.settings) == [
        "optim.lr",
        "seed",
        "teacher",
    ]


def test_callers_hydra_instance_is_restored(config_directory):
    with initialize_config_dir(str(config_directory), version_base="1.3"):
        assert compose_job(["data=a"]).config["data"]["mix"] == "a"
        assert compose("data/both").data.mix == "a+b"


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("trainer.max_step=3", "Did you mean trainer.max_steps?"),
        ("model=yolo", "anyface_n"),
        ("seed=1,2", "--multirun"),
        ("seed 1", "KEY=VALUE"),
        ("seed=${nowhere}", "nowhere"),
        ("--speed", "--speed is not an option"),
    ],
)
def test_invalid_argument_is_reported_without_traceback(anyface, argument, expected_message):
    status, output = anyface("train", argument)
    assert status == 1 and expected_message in output and "Traceback" not in output
