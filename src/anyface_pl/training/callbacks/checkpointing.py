"""The callback that writes last.ckpt and best.ckpt."""

import math
from typing import Any, override

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from anyface_pl.core.validation import NonNegativeFloat, PositiveInt
from anyface_pl.training.private_apis import set_loop_progress
from anyface_pl.training.run_context import RunComponent


class RunCheckpoint(RunComponent, Checkpoint):
    """Writes last.ckpt periodically and before each validation, and best.ckpt after it.

    This callback also stops the run at `trainer.max_time`, summed over all resumes.
    `ModelCheckpoint` is unsuitable: resumed from a checkpoint that precedes a validation,
    Lightning skips that validation.

    Args:
        minutes: the maximum training time between two checkpoints, or None.
        steps: the maximum number of steps between two checkpoints, or None.
    """

    def __init__(
        self, minutes: NonNegativeFloat | None = 5, steps: PositiveInt | None = None
    ) -> None:
        self.interval_seconds = math.inf if minutes is None else 60 * minutes
        self.interval_steps = steps
        self._latest_step = 0

    @override
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.run.restart_clock()
        self._latest_step = trainer.global_step
        # last.ckpt precedes its step's validation, so its scheduler state lacks that result.
        selection_value = self.run.state.validations.get(str(trainer.global_step))
        if selection_value is not None:
            pl_module.step_plateau_scheduler(selection_value)

    @override
    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._latest_step == trainer.global_step and not trainer.should_stop:
            return  # gradients are being accumulated
        step = self._latest_step = trainer.global_step
        schedule, unsaved_seconds = self.run.schedule, self.run.measure_unsaved_seconds()
        has_timed_out = self.run.state.seconds + unsaved_seconds >= schedule.max_seconds
        if step >= schedule.max_steps or has_timed_out:
            trainer.should_stop = True  # Lightning then runs a final validation
        if (
            trainer.should_stop
            or unsaved_seconds >= self.interval_seconds
            or step % schedule.validation_interval == 0
            or (self.interval_steps and step % self.interval_steps == 0)
        ):
            self.run.save_last_checkpoint(trainer)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.should_stop:  # another callback may stop the run in this hook
            self.run.save_last_checkpoint(trainer)

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.record_validation(trainer, pl_module)

    @override
    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["seconds"] = self.run.state.seconds

    @override
    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        schedule = self.run.schedule
        is_validation_step = checkpoint["global_step"] % schedule.validation_interval == 0
        set_loop_progress(
            checkpoint,
            steps_per_epoch=schedule.steps_per_epoch,
            accumulation=trainer.accumulate_grad_batches,
            is_validation_step=is_validation_step and trainer.limit_val_batches != 0,
        )
