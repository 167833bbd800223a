"""The callback that logs images per second and the time spent waiting for data."""

import time
from typing import Any, override

from lightning import Callback, LightningModule, Trainer


class ThroughputMonitor(Callback):
    """Adds `speed/*` metrics, averaged since the previous row, to the module's logged rows.

    Lightning's `ThroughputMonitor` synchronizes the device at every step, and does not measure the
    wait for data.
    """

    def _start_interval(self, trainer: Any, step: int) -> None:
        self._start_step, self._start_time = step, time.monotonic()
        self._start_wait_seconds = getattr(trainer.train_dataloader, "wait_seconds", 0.0)

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_interval(trainer, trainer.global_step)

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_interval(trainer, trainer.global_step)

    @override
    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        if not pl_module.is_log_step:
            return
        step, seconds = trainer.global_step + 1, time.monotonic() - self._start_time
        batch_count = (step - self._start_step) * trainer.accumulate_grad_batches
        wait_seconds = trainer.train_dataloader.wait_seconds - self._start_wait_seconds
        pl_module.step_metrics |= {
            "speed/images_per_second": batch_count * trainer.datamodule.batch_size / seconds,
            "speed/data_wait_share": wait_seconds / seconds,
            "speed/data_wait_seconds": wait_seconds,
        }
        self._start_interval(trainer, step)
