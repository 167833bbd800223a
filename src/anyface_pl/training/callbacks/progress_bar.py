"""Progress over the steps of a run."""

import logging
import math
import sys
import time
from typing import Any, override

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from anyface_pl.runs.log_keys import SELECTION_KEY

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 60
_METRIC_FORMATS = {
    "loss/total": "loss {:.3f}",
    "speed/images_per_second": "{:.1f} images/s",
    "speed/data_wait_share": "{:.0%} waiting for data",
}


class StepProgressBar(ProgressBar):
    """Shows one bar for the whole run on a terminal, and logs one line a minute elsewhere.

    Lightning's bars restart at each epoch, and fill a SLURM log with control characters.
    """

    def __init__(self) -> None:
        super().__init__()
        self._is_enabled = True
        self._bar: tqdm | None = None
        self._status = ""
        self._log_time = -math.inf

    @override
    def enable(self) -> None:
        self._is_enabled = True

    @override
    def disable(self) -> None:
        self._is_enabled = False

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_enabled and sys.stderr.isatty():
            self._bar = tqdm(
                total=trainer.estimated_stepping_batches,
                initial=trainer.global_step,
                unit="step",
                mininterval=0.5,
                smoothing=0,
                dynamic_ncols=True,
            )

    @override
    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        metrics = trainer.progress_bar_metrics
        self._status = ", ".join(
            template.format(metrics[key])
            for key, template in _METRIC_FORMATS.items()
            if key in metrics
        )
        if self._bar is not None:
            self._bar.set_postfix_str(self._status, refresh=False)
            self._bar.update(trainer.global_step - self._bar.n)
        elif self._status and time.monotonic() - self._log_time > _LOG_INTERVAL_SECONDS:
            self._log_status(trainer, self._status)

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        selection_value = trainer.callback_metrics.get(SELECTION_KEY)
        if (
            trainer.state.fn == "fit"
            and not trainer.sanity_checking
            and selection_value is not None
        ):
            status = f"{self._status}, {SELECTION_KEY} {selection_value:.4f}"
            self._log_status(trainer, status.lstrip(", "))

    def _log_status(self, trainer: Trainer, status: str) -> None:
        if self._is_enabled:
            self._log_time = time.monotonic()
            total_steps = trainer.estimated_stepping_batches
            with tqdm.external_write_mode():
                logger.info("step %d/%s, %s", trainer.global_step, total_steps, status)

    @override
    def on_train_end(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    on_exception = on_train_end
