"""Epochs, callbacks and loggers in `anyface train`."""

import json
import os
import signal

import psutil
import pytest
import torch
from lightning import Callback

from tests.launch.run_assertions import assert_same_training, read_logged_values

EVENTS = []
CALLBACK_OVERRIDE_TEMPLATE = "+callbacks.recorder={{_target_:tests.training.test_run_context.{}}}"


class EpochRecorder(Callback):
    """Records the epoch hooks, and sends SIGINT during the step that STOP_STEP names."""

    def on_train_epoch_start(self, trainer, module):
        EVENTS.append(("start", trainer.current_epoch))

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        EVENTS.append(("batch", trainer.current_epoch, batch_idx))

    def on_train_batch_end(self, trainer, *_):
        if os.environ.get("STOP_STEP") == str(trainer.global_step):
            signal.raise_signal(signal.SIGINT)

    def on_train_epoch_end(self, trainer, module):
        EVENTS.append(("end", trainer.current_epoch))


class WorkerKiller(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 1:
            for child in psutil.Process().children():
                if "pt_data_worker" in child.name():
                    child.kill()


@pytest.mark.parametrize("validation_interval", [2, 6])
def test_epoch_hooks_fire_once_across_resumes(train, tmp_path, monkeypatch, validation_interval):
    """Covers `private_apis.set_loop_progress`."""
    overrides = [
        CALLBACK_OVERRIDE_TEMPLATE.format("EpochRecorder"),
        "data.batch_size=4",
        "callbacks=lr_monitor",
    ]
    overrides += ["trainer.max_steps=null", "trainer.max_epochs=3", "trainer.log_every_n_steps=2"]
    overrides.append(f"trainer.val_check_interval={validation_interval}")
    expected = [
        event
        for epoch in range(3)
        for event in (("start", epoch), ("batch", epoch, 0), ("batch", epoch, 1), ("end", epoch))
    ]
    EVENTS.clear()
    assert train(*overrides, data="boxes", run_name="reference")[0] == 0
    assert expected == EVENTS
    EVENTS.clear()
    for stop_step, expected_status in (("2", 130), ("3", 130), ("", 0)):
        monkeypatch.setenv("STOP_STEP", stop_step)
        assert train(*overrides, data="boxes")[0] == expected_status
    assert expected == EVENTS
    assert_same_training(tmp_path / "run", tmp_path / "reference")
    actual_rates, expected_rates = (
        read_logged_values(tmp_path / name, "lr-Muon/pg1") for name in ("run", "reference")
    )
    assert actual_rates == expected_rates


def test_stock_callbacks_and_several_loggers(train, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    early_stopping = (
        "+callbacks.stop={_target_:lightning.pytorch.callbacks.EarlyStopping,"
        "monitor:dev/selection,mode:max,patience:1,min_delta:1}"
    )
    status, output = train(
        "callbacks=[model_checkpoint,tqdm_progress_bar]",
        early_stopping,
        "logger=[csv,tensorboard]",
        "trainer.max_steps=9",
        is_tested=True,
    )
    assert status == 0, output
    run_directory = tmp_path / "run"
    summary = json.loads((run_directory / "metrics.json").read_text())["run"]
    assert (summary["steps"], summary["stopped_by"]) == (4, "callback")
    assert len(list(run_directory.glob("checkpoints/*.ckpt"))) == 2
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("dev/selection")] == [2, 4]
    assert [event.step for event in events.Scalars("synthetic/score")] == [4]
    assert [step for step, _ in read_logged_values(run_directory, "dev/selection")] == [2, 4]


def test_run_without_checkpoint_callback_is_rejected(train):
    status, output = train("callbacks.checkpoint=null")
    assert status == 1 and "callbacks.checkpoint" in output


def test_non_finite_weights_are_never_saved(train, tmp_path):
    """The loss and the gradients are finite here, and the update overflows."""
    status, output = train(
        "optim=adamw", "optim.lr=1e38", "optim.weight_decay=1e3", "trainer.max_steps=1"
    )
    assert status == 1 and "is not finite after step 1" in output
    assert not list((tmp_path / "run").glob("*.ckpt"))


def test_killed_loader_worker_is_reported_without_traceback(train):
    overrides = ["data.workers=1", "trainer.max_steps=50", "trainer.val_check_interval=50"]
    status, output = train(CALLBACK_OVERRIDE_TEMPLATE.format("WorkerKiller"), *overrides)
    assert status == 1 and "data.workers" in output and "Traceback" not in output


def test_best_checkpoint_has_no_resume_state(train, tmp_path):
    assert train()[0] == 0
    best_checkpoint, last_checkpoint = (
        torch.load(tmp_path / f"run/{name}.ckpt") for name in ("best", "last")
    )
    assert last_checkpoint.keys() - best_checkpoint.keys() == {
        "optimizer_states",
        "lr_schedulers",
        "current_model_state",
    }
