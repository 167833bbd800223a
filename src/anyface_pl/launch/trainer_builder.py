"""Construction of Lightning's Trainer from the `trainer`, `callbacks` and `logger` nodes."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.strategies import DDPStrategy
from submitit.helpers import clean_env

from anyface_pl.core.errors import UserError
from anyface_pl.launch.components import instantiate_node
from anyface_pl.training.checkpoint_io import AtomicCheckpointIO
from anyface_pl.training.distributed import DistributedContext
from anyface_pl.training.private_apis import get_default_precision
from anyface_pl.training.schedule import TrainingSchedule

# Warnings that a user cannot act on.
_IGNORED_WARNINGS = (
    r".*isinstance\(treespec, LeafSpec\)",
    r".*`broadcast_buffers` is deprecated",  # Older torch releases have no other name for it.
    "Grad strides do not match bucket view strides",  # Only an axis of length one differs.
)


def build_trainer(
    config: Mapping[str, Any],
    schedule: TrainingSchedule,
    distributed: DistributedContext,
    extra_callbacks: Sequence[Callback] = (),
) -> Trainer:
    """Build the Trainer of a job.

    Args:
        config: The job's resolved config.
        schedule: Replaces the Trainer's limits and validation interval.
        distributed: The process group, which the Trainer reuses.
        extra_callbacks: Appended to the config's callbacks.
    """
    _configure_lightning_output()
    trainer_config = config["trainer"]
    arguments = {"default_root_dir": config["run_dir"]} | {
        key: instantiate_node(value) if isinstance(value, dict | list) else value
        for key, value in trainer_config.items()
    }
    try:
        callbacks = [*_instantiate_children(config["callbacks"]), *extra_callbacks]
        callbacks += _convert_to_list(arguments.get("callbacks"))
        loggers = [
            *_instantiate_children(config["logger"]),
            *_convert_to_list(arguments.get("logger")),
        ]
        # Lightning allows one progress bar, so a later one replaces the default.
        progress_bars = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
        has_progress_bar = bool(progress_bars) and trainer_config["enable_progress_bar"]
        for progress_bar in progress_bars[:-1] if has_progress_bar else progress_bars:
            callbacks.remove(progress_bar)

        if trainer_config["precision"] == "auto":
            arguments["precision"] = get_default_precision(distributed.accelerator)
        if trainer_config["strategy"] in ("auto", "ddp", "ddp_spawn"):
            # The ranks are already running. A rank may have no dev image, so a forward pass must
            # not broadcast buffers.
            strategy = DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True)
            arguments["strategy"] = strategy if distributed.world_size > 1 else "auto"
        plugins = [distributed.environment, AtomicCheckpointIO()]
        arguments |= schedule.to_trainer_arguments(trainer_config) | {
            "accelerator": distributed.accelerator,
            "callbacks": callbacks,
            "logger": loggers,
            "enable_progress_bar": has_progress_bar,
            "plugins": plugins + _convert_to_list(arguments.get("plugins")),
        }
    except MisconfigurationException as error:
        raise UserError(f"Lightning rejects a callback or logger: {error}") from None
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError) as error:
        raise UserError(f"Lightning rejects the trainer config: {error}") from None


def validate_trainer_on_cpu(config: Mapping[str, Any], schedule: TrainingSchedule) -> None:
    """Build the job's Trainer for one CPU, to detect config errors on a login node."""
    single_cpu_arguments = {
        "accelerator": "cpu",
        "devices": 1,
        "num_nodes": 1,
        "sync_batchnorm": False,
    }
    trainer_config = config["trainer"] | single_cpu_arguments
    # A logger may create files, and this process may itself be a task of a SLURM job.
    config = {**config, "logger": {}, "trainer": trainer_config | {"logger": None}}
    with warnings.catch_warnings(action="ignore"), clean_env():
        build_trainer(config, schedule, DistributedContext(trainer_config))


def _instantiate_children(node: Mapping[str, Any]) -> list[Any]:
    """Instantiate, in order, each child that has a `_target_`. A null child is disabled."""
    children = (child for child in node.values() if isinstance(child, dict) and "_target_" in child)
    return [instantiate_node(child) for child in children]


def _convert_to_list(value: Any) -> list[Any]:
    """Normalize a Trainer argument that takes an object, a list, or a flag for the default."""
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]


def _configure_lightning_output() -> None:
    """Suppress Lightning's startup messages, but not the output of profilers and callbacks."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in ("lightning.pytorch.profilers", "lightning.pytorch.callbacks"):
        logging.getLogger(name).setLevel(logging.INFO)
    # PossibleUserWarning covers loader workers, resuming and srun, which are set deliberately.
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    for message in _IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)
