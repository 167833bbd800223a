"""Early stopping from the validations that run.json records."""

from typing import override

from lightning import Callback, LightningModule, Trainer

from anyface_pl.core.validation import PositiveInt
from anyface_pl.training.run_context import RunComponent


class RunEarlyStopping(RunComponent, Callback):
    """Stops the run after `patience` validations without a new best checkpoint.

    Lightning's `EarlyStopping` stores its counter in last.ckpt, which precedes the latest
    validation. A resumed run would stop at a different step from an uninterrupted one.

    Args:
        patience: the maximum number of validations without improvement. None disables stopping.
    """

    def __init__(self, patience: PositiveInt | None = None) -> None:
        self.patience = patience

    @override
    def get_stop_reason(self) -> str | None:
        state = self.run.state
        if self.patience is None or state.step < self.run.schedule.min_steps:
            return None
        wait_count = sum(int(step) > (state.best_step or 0) for step in state.validations)
        return "patience" if wait_count >= self.patience else None

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.patience is not None:
            self.run.record_validation(trainer, pl_module)
            trainer.should_stop |= self.get_stop_reason() is not None
