import shutil
import signal
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
import yaml

from anyface_pl import load
from anyface_pl.core.errors import UserError
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.launch.train import run_training
from anyface_pl.runs.run_directory import RunDirectory
from anyface_pl.shards.sampler import MixtureSampler
from anyface_pl.training.modules.base import BaseModule
from tests.launch.fault_injection import FAULT_INJECTOR_OVERRIDE
from tests.launch.run_assertions import (
    assert_same_training,
    read_logged_values,
    read_metrics,
    read_run_state,
)


@pytest.fixture(scope="module")
def reference_run(base_overrides, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    run_training([*base_overrides, f"run_dir={directory}"])
    return directory


def test_run_writes_model_metrics_and_provenance(reference_run):
    metadata = load(reference_run / "best.ckpt").description
    assert metadata.dataset_checksums.keys() == {"demo", "flat"}
    assert (reference_run / "plots/learning_curves.png").stat().st_size > 1000
    config = yaml.safe_load((reference_run / "config.yaml").read_text())
    assert config["datamodule"]["batch_size"] == 4
    metrics, state = read_metrics(reference_run), read_run_state(reference_run)
    assert {"demo/ap50", "flat/ap50"} <= metrics.keys() and metrics["cost/device_hours"] > 0
    assert not metrics["run"]["stopped_early"]
    assert list(state.validations) == ["4", "8"] and state.checksums.keys() == {"demo", "flat"}
    assert state.starts[0]["packages"]["torch"] == version("torch") and state.starts[0]["code"]
    logged_steps = [step for step, _ in read_logged_values(reference_run, "loss/total")]
    assert logged_steps == list(range(1, 9))


@pytest.mark.parametrize(
    ("fault", "worker_count", "expected_step"),
    [("SIGINT@3", 0, 3), ("SIGTERM@5", 2, 5), ("SIGUSR2@validation", 0, 4), ("SIGINT@test", 0, 8)],
)
def test_resume_after_signal_is_bitwise_identical(
    run_train, reference_run, monkeypatch, fault, worker_count, expected_step
):
    monkeypatch.setenv("INJECTED_FAULT", fault)
    arguments = ("run_dir=run", f"data.workers={worker_count}")
    run_train(*arguments, status=128 + signal.Signals[fault.partition("@")[0]])
    state = read_run_state("run")
    assert (state.status, state.step) == ("interrupted", expected_step)
    assert f"Resuming at step {expected_step} " in run_train(*arguments)
    assert_same_training("run", reference_run)


def test_resume_after_crash_reads_only_unsaved_steps(run_train, reference_run, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "raise_error@8")
    with pytest.raises(RuntimeError, match="injected"):
        run_train("run_dir=run", "checkpoint_every.steps=3")
    state = read_run_state("run")
    assert (state.status, state.step) == ("failed", 6)
    assert "fault_injection.py" in Path("run/error.txt").read_text()

    read_steps, get_indices = [], MixtureSampler.get_indices

    def record_step(sampler, step):
        read_steps.append(step.step_index)
        return get_indices(sampler, step)

    monkeypatch.setattr(MixtureSampler, "get_indices", record_step)
    # The test stage reads the first batches again to count their positives, so stop before it.
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@test")
    Path("run/injected_fault").unlink()
    run_train("run_dir=run", status=130)
    assert read_steps == [6, 7]
    assert_same_training("run", reference_run)


def test_resume_with_accumulation_and_plateau_schedule_is_bitwise_identical(run_train, monkeypatch):
    overrides = (
        "trainer.accumulate_grad_batches=2",
        "optim.schedule=plateau",
        "++optim.patience=0",
    )
    overrides += ("trainer.val_check_interval=2", "trainer.max_steps=5", "optim.lr=1e-6")
    run_train(*overrides, "run_dir=reference")
    assert list(read_run_state("reference").validations) == ["2", "4", "5"]
    learning_rates = read_logged_values("reference", "lr")
    assert learning_rates[-1][1] < learning_rates[0][1]
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@4")
    run_train(*overrides, "run_dir=run", status=130)
    run_train(*overrides, "run_dir=run")
    assert_same_training("run", "reference")


def test_resume_of_stochastic_network_is_bitwise_identical(anyface, data_root, monkeypatch):
    """MTCNN samples its windows inside the training step."""
    command = ["train", "model=mtcnn", f"data.root={data_root}", "data=demo", "logger=csv"]
    command += ["data.demo_images=null", "data.batch_size=2", FAULT_INJECTOR_OVERRIDE]
    command += ["trainer.max_steps=4", "trainer.val_check_interval=4"]
    assert anyface(*command, "run_dir=reference")[0] == 0
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@2")
    assert [anyface(*command, "run_dir=run")[0] for _ in range(2)] == [130, 0]
    assert_same_training("run", "reference")


def test_finished_run_is_skipped_and_changed_settings_are_rejected(
    run_train, reference_run, data_root
):
    shutil.copytree(reference_run, "run")
    shutil.copytree(data_root, "moved")
    original_files = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert "finished already" in run_train("run_dir=run", "data.workers=1", "data.root=moved")
    message = run_train("run_dir=run", "seed=1", "data.batch_size=2", status=1)
    assert "seed: 0 -> 1" in message and "data.batch_size: 4 -> 2" in message
    prepare_demo(Path("moved/demo"), image_count=12)
    assert "demo has other contents" in run_train("run_dir=run", "data.root=moved", status=1)
    assert original_files == {path: path.read_bytes() for path in original_files}


def test_locked_or_unrelated_directory_is_rejected(run_train):
    with RunDirectory(Path("run").resolve()).lock():
        assert "in use by another job" in run_train("run_dir=run", status=1)
    Path("run/best.ckpt").write_text("an unrelated model")
    assert "Choose another run_dir" in run_train("run_dir=run", status=1)
    assert Path("run/best.ckpt").read_text() == "an unrelated model"


def test_truncated_last_checkpoint_is_reported(run_train, reference_run):
    shutil.copytree(reference_run, "run")
    Path("run/metrics.json").unlink()
    Path("run/last.ckpt").write_bytes((reference_run / "last.ckpt").read_bytes()[:5000])
    message = run_train("run_dir=run", status=1)
    assert "last.ckpt" in message and "truncated" in message


@pytest.mark.parametrize("best_step", [4, 8])
def test_truncated_best_checkpoint_is_rebuilt_or_reported(run_train, reference_run, best_step):
    directory = RunDirectory(Path(shutil.copytree(reference_run, "run")))
    state = directory.read_state()
    state.best_step = best_step
    directory.write_state(state)
    Path("run/best.ckpt").write_bytes((reference_run / "best.ckpt").read_bytes()[:5000])
    if best_step == state.step:
        assert "finished already" not in run_train("run_dir=run")
        best_state, last_state = (
            torch.load(f"run/{name}.ckpt")["state_dict"] for name in ("best", "last")
        )
        torch.testing.assert_close(best_state, last_state, rtol=0, atol=0)
    else:
        assert "best.ckpt (step 4) is missing or corrupt" in run_train("run_dir=run", status=1)


def test_max_time_stops_and_evaluates_and_can_be_increased(run_train, reference_run):
    time_limit_overrides = ("run_dir=run", "trainer.max_time=00:00:00:00")
    assert "Stopped early" in run_train(*time_limit_overrides)
    assert read_metrics("run")["run"]["stopped_early"]
    assert list(read_run_state("run").validations) == ["1"]
    assert "finished already" in run_train(*time_limit_overrides)
    run_train("run_dir=run")
    assert not read_metrics("run")["run"]["stopped_early"]
    expected_losses = read_logged_values(reference_run, "loss/total")
    assert read_logged_values("run", "loss/total") == expected_losses


def test_last_weights_are_best_without_validation(run_train):
    run_train("run_dir=run", "trainer.limit_val_batches=0", "trainer.max_steps=3", "ema=null")
    best_checkpoint, last_checkpoint = (torch.load(f"run/{name}.ckpt") for name in ("best", "last"))
    torch.testing.assert_close(
        best_checkpoint["state_dict"], last_checkpoint["state_dict"], rtol=0, atol=0
    )
    assert best_checkpoint["global_step"] == 3 and "optimizer_states" not in best_checkpoint


def test_early_stopping_selects_best_step(run_train, monkeypatch):
    selection_values = iter([0.2, 0.5, 0.4, 0.3])
    monkeypatch.setattr(
        BaseModule,
        "log_validation_metrics",
        lambda self, _: self.log("dev/selection", next(selection_values)),
    )
    run_train("run_dir=run", "trainer.val_check_interval=1", "patience=2")
    summary = read_metrics("run")["run"]
    assert (summary["steps"], summary["best_step"], summary["stopped_by"]) == (4, 2, "patience")
    assert torch.load("run/best.ckpt")["global_step"] == 2


def test_weight_average_follows_warmup_decay(run_train, monkeypatch):
    for step in (1, 2):
        monkeypatch.setenv("INJECTED_FAULT", f"SIGINT@{step}")
        run_train(f"run_dir={step}", status=130)
    first_checkpoint, second_checkpoint = (torch.load(f"{step}/last.ckpt") for step in (1, 2))
    decay = 3 / 12
    for name, value in second_checkpoint["current_model_state"].items():
        if value.is_floating_point():
            expected = decay * first_checkpoint["state_dict"][name] + (1 - decay) * value
            torch.testing.assert_close(second_checkpoint["state_dict"][name], expected)


@pytest.mark.parametrize(
    ("override", "expected_message"), [("data.mix=missing", "missing"), ("ema=2", "ema=2")]
)
def test_invalid_job_creates_no_run_directory(base_overrides, override, expected_message):
    with pytest.raises(UserError, match=expected_message):
        run_training([*base_overrides, override, "run_dir=run"])
    assert not Path("run").exists()


def test_replaced_init_file_is_rejected(run_train, reference_run, monkeypatch):
    shutil.copy(reference_run / "best.ckpt", "start.ckpt")
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@1")
    run_train("run_dir=run", "init=start.ckpt", status=130)
    shutil.copy("run/last.ckpt", "start.ckpt")
    assert "file of init= has other contents" in run_train(
        "run_dir=run", "init=start.ckpt", status=1
    )


USER_NECK = """
from anyface_pl.models.necks.fpn import Fpn
from .constants import WIDTH

class Neck(Fpn):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options | {"width": WIDTH + 0})
"""


def test_edited_user_module_is_rejected_but_not_its_comments(
    run_train, write_user_package, monkeypatch
):
    arguments = ("run_dir=run", "neck._target_=user_package.necks.Neck")
    write_user_package(necks=USER_NECK, constants="WIDTH = 8", unrelated="A = 1")
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@1")
    run_train(*arguments, status=130)
    original_digests = read_run_state("run").input_digests

    write_user_package(constants="WIDTH = 16")
    assert "source of user_package.necks" in run_train(*arguments, status=1)

    write_user_package(constants="WIDTH = 8  # channels", unrelated="A = 2")
    Path("run/injected_fault").unlink()
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@2")
    assert "Resuming at step 1 " in run_train(*arguments, status=130)
    assert read_run_state("run").input_digests == original_digests


@pytest.mark.parametrize(
    ("source", "error_type"),
    [
        ("WIDTH = None", "TypeError"),
        ("WIDTH = type('', (), {'__add__': lambda *_: open('x')})()", "FileNotFoundError"),
    ],
)
def test_user_code_error_preserves_traceback(run_train, write_user_package, source, error_type):
    write_user_package(necks=USER_NECK, constants=source)
    output = run_train("-m", "run_dir=sweep", "neck._target_=user_package.necks.Neck", status=1)
    (error_path,) = Path("sweep").glob("*/error.txt")
    for text in (output, error_path.read_text()):
        assert 'necks.py", line 7' in text and error_type in text
    assert read_run_state(error_path.parent).status == "failed"


def test_lightning_callbacks_loggers_and_profiler_produce_output(run_train, caplog):
    lightning_callbacks = "[{_target_:lightning.pytorch.callbacks.TQDMProgressBar}]"
    lightning_logger = "{_target_:lightning.pytorch.loggers.CSVLogger,save_dir:csv_logs}"
    output = run_train(
        "run_dir=run",
        "callbacks=[lr_monitor,model_checkpoint]",
        "logger=[csv,tensorboard]",
        f"++trainer.callbacks={lightning_callbacks}",
        f"+trainer.logger={lightning_logger}",
        "trainer.profiler=simple",
        "trainer.max_steps=4",
    )
    assert "Epoch 0" in output
    assert "Profiler Report" in output + caplog.text
    assert list(Path("run").rglob("events.out.tfevents.*"))
    assert list(Path("run").glob("*/*.ckpt"))
    (csv_log_path,) = Path("csv_logs").rglob("metrics.csv")
    header = csv_log_path.read_text().partition("\n")[0]
    assert "loss/total" in header and "lr-" in header


def test_debug_run_creates_new_directory(anyface, base_overrides):
    status, output = anyface("train", *base_overrides, "debug=one_batch")
    assert status == 0, output
    (directory,) = Path("runs/debug").iterdir()
    assert read_run_state(directory).step == 1
