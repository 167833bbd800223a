"""The length of a run and its validation interval, in optimizer steps."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from anyface_pl.core.errors import UserError

DEFAULT_VALIDATION_COUNT = 10


@dataclass(frozen=True)
class TrainingSchedule:
    """The `trainer` config node, converted to optimizer steps.

    Attributes:
        min_steps: early stopping is disabled before this step.
        max_seconds: the limit on training time, summed over all resumes.
    """

    max_steps: int
    min_steps: int
    validation_interval: int
    max_seconds: float
    steps_per_epoch: int

    @classmethod
    def from_trainer_config(
        cls, trainer_config: Mapping[str, Any], batches_per_epoch: int
    ) -> TrainingSchedule:
        """Convert the `trainer` node, for a dataset with `batches_per_epoch` batches."""
        batch_limit = trainer_config.get("overfit_batches") or trainer_config["limit_train_batches"]
        batch_count = _convert_to_count(batch_limit, batches_per_epoch) or batches_per_epoch
        epoch_steps = (
            min(batch_count, batches_per_epoch) / trainer_config["accumulate_grad_batches"]
        )

        def count_steps(step_key: str, epoch_key: str) -> int:
            step_count = _convert_to_count(trainer_config[step_key], epoch_steps)
            return step_count or math.ceil(max(trainer_config[epoch_key] or 0, 0) * epoch_steps)

        max_steps = int(trainer_config["fast_dev_run"]) or count_steps("max_steps", "max_epochs")
        if not max_steps:
            raise UserError(
                "trainer.max_steps and trainer.max_epochs are both unset. Set one of them: the "
                "learning rate schedule depends on the length of the run."
            )
        validation_interval = count_steps("val_check_interval", "check_val_every_n_epoch")
        return cls(
            max_steps=max_steps,
            min_steps=count_steps("min_steps", "min_epochs"),
            validation_interval=validation_interval
            or math.ceil(max_steps / DEFAULT_VALIDATION_COUNT),
            max_seconds=parse_max_time(trainer_config["max_time"]),
            steps_per_epoch=math.ceil(epoch_steps),
        )

    def to_trainer_arguments(self, trainer_config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the Trainer arguments that replace those of `trainer_config`."""
        accumulation = trainer_config["accumulate_grad_batches"]
        # An epoch ends with a complete optimizer step, so each step has the same batch count.
        batches_per_epoch = self.steps_per_epoch * accumulation
        arguments = {
            "max_steps": self.max_steps,
            "max_epochs": math.ceil(self.max_steps / self.steps_per_epoch),
            "limit_train_batches": batches_per_epoch,
            "val_check_interval": self.validation_interval * accumulation,
            "check_val_every_n_epoch": None,
            "use_distributed_sampler": False,
            # The run's callbacks enforce these limits across resumes.
            "min_steps": None,
            "min_epochs": None,
            "max_time": None,
            # Lightning's flag would also disable the loggers, and so the run's log.csv.
            "fast_dev_run": False,
            "enable_checkpointing": True,
        }
        if trainer_config.get("overfit_batches"):
            arguments["overfit_batches"] = batches_per_epoch
        if batch_count := int(trainer_config["fast_dev_run"]):
            arguments |= {"limit_val_batches": batch_count, "limit_test_batches": batch_count}
        return arguments


def _convert_to_count(count_or_fraction: float | None, epoch_length: float) -> int:
    """Convert a count, or a float fraction of an epoch, to a count. None and -1 map to 0."""
    if count_or_fraction is None or count_or_fraction <= 0:
        return 0
    is_fraction = isinstance(count_or_fraction, float) and count_or_fraction <= 1
    return max(1, int(count_or_fraction * epoch_length)) if is_fraction else int(count_or_fraction)


def parse_max_time(max_time: Any) -> float:
    """Convert Lightning's `max_time`, DD:HH:MM:SS or a mapping like {minutes: 30}, to seconds."""
    if max_time is None:
        return math.inf
    if match := re.fullmatch(r"(\d+):(\d+):(\d+):(\d+)", str(max_time)):
        units = ("days", "hours", "minutes", "seconds")
        max_time = dict(zip(units, map(int, match.groups()), strict=True))
    try:
        return timedelta(**max_time).total_seconds()
    except TypeError:
        raise UserError(
            f"trainer.max_time must be DD:HH:MM:SS, such as 00:00:30:00 for half an hour. "
            f"It is {max_time!r}; in a YAML file, put it in quotes."
        ) from None
