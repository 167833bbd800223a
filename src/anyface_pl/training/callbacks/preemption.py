"""The callback that saves and exits on Ctrl-C, preemption and time-limit signals."""

from typing import Any, override

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from anyface_pl.training.private_apis import disable_sigterm_handling
from anyface_pl.training.run_context import RunComponent


class PreemptionCheckpoint(RunComponent, Checkpoint):
    """Defers a stop signal to the end of the step, where all ranks write last.ckpt and exit.

    Lightning's `SLURMEnvironment` saves inside the signal handler, in the middle of a step, and
    does not save on SIGTERM. As a `Checkpoint`, this callback runs after the EMA update.
    """

    def __init__(self) -> None:
        self._latest_step = 0

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        disable_sigterm_handling(trainer)

    @override
    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.run.signals.defer_signals = True
        self._latest_step = trainer.global_step

    @override
    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._latest_step == trainer.global_step:
            return  # gradients are being accumulated
        (signum,) = self.run.distributed.all_reduce_max(self.run.signals.received_signal)
        if signum:
            self.run.save_last_checkpoint(trainer)
            self.run.signals.received_signal = signum
            self.run.signals.raise_if_signaled()

    @override
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_deferring_signals()

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_deferring_signals()

    def _stop_deferring_signals(self) -> None:
        """Exit on a signal immediately, since last.ckpt contains the current step."""
        self.run.signals.defer_signals = False
        self.run.signals.raise_if_signaled()
