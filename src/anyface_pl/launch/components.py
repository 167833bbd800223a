"""Construction of a job's datamodule and module, for `anyface train` and for use as a library."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, override

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning import seed_everything

from anyface_pl.core.errors import UserError
from anyface_pl.inference.model_paths import resolve_checkpoint_path, resolve_model_path
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.launch.failures import record_build_failure
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import JobInputs, RunDirectory
from anyface_pl.runs.source_digest import compute_source_digests
from anyface_pl.training.datamodules.base import ShardedDataModule
from anyface_pl.training.distributed import get_world_size
from anyface_pl.training.modules.base import BaseModule
from anyface_pl.training.schedule import TrainingSchedule


def build_experiment(
    overrides: Sequence[str] = (), config_directory: str | Path | None = None
) -> tuple[BaseModule, ShardedDataModule]:
    """Build the LightningModule and the LightningDataModule of a config, for a custom Trainer.

    The global random number generators are seeded with `seed`. No run directory is created. The
    `trainer`, `callbacks` and `logger` nodes are not used.

    Args:
        overrides: As they are typed after `anyface train`, such as `["model=anyface_n",
            "data=wider"]`. With none, the synthetic demo.
        config_directory: A directory with user configs, as for `--config-dir`.

    Returns:
        The module and the datamodule.

    Raises:
        UserError: An override is invalid, or a dataset is missing.
    """
    if isinstance(overrides, str):
        raise UserError(f"overrides must be a list of strings, such as {overrides.split()!r}.")
    job = compose_job(overrides, Path(config_directory) if config_directory else None)
    return build_module_and_datamodule(job.config)


def build_module_and_datamodule(config: Mapping[str, Any]) -> tuple[BaseModule, ShardedDataModule]:
    """Seed the random number generators, and instantiate the two nodes of a resolved config."""
    seed_everything(config["seed"], verbose=False)
    datamodule = instantiate_node(config["datamodule"])
    return instantiate_node(config["module"], datamodule=datamodule), datamodule


def instantiate_node(node: Any, **arguments: Any) -> Any:
    """Call Hydra's `instantiate`, but raise a constructor's exception unwrapped."""
    try:
        return instantiate(node, _convert_="all", **arguments)
    except InstantiationException as error:
        cause = error.__cause__ or UserError(str(error))
    raise cause


def read_inputs(job: JobSpec, datamodule: ShardedDataModule) -> JobInputs:
    """Return the digests of the job's datasets, `init` and `teacher` models, and user modules."""
    digests = compute_source_digests(job.settings)
    for key, resolve_path in (("init", resolve_checkpoint_path), ("teacher", resolve_model_path)):
        if job.config[key]:
            path = resolve_path(job.config[key])
            # MTCNN's pretrained weights are a directory.
            file_paths = sorted(path.glob("*.pt")) if path.is_dir() else [path]
            digest = hashlib.sha256()
            for file_path in file_paths:
                digest.update(file_path.read_bytes())
            digests[key] = digest.hexdigest()[:12]
    return JobInputs(dict(datamodule.checksums), digests)


class JobData:
    """A job's datasets, input digests and schedule, which are checked without running a model.

    Raises:
        UserError: The config cannot be built, or the run directory contains a different run.
    """

    def __init__(self, job: JobSpec) -> None:
        self.job = job
        self.directory = RunDirectory.from_job(job)
        self.directory.find_resumable_state(job)
        with record_build_failure(job):
            self.datamodule = self._build_datamodule()
        self.inputs = read_inputs(job, self.datamodule)
        self.directory.find_resumable_state(job, self.inputs)

        trainer_config = job.config["trainer"]
        self.schedule = TrainingSchedule.from_trainer_config(
            trainer_config, self.datamodule.batches_per_epoch
        )
        if self.datamodule.batch_size < (world_size := get_world_size(trainer_config)):
            raise UserError(
                f"data.batch_size={self.datamodule.batch_size} is the total over all devices, so "
                f"it must be at least {world_size}."
            )

    def _build_datamodule(self) -> ShardedDataModule:
        node = self.job.config["datamodule"]
        parameter_names = inspect.signature(ShardedDataModule.__init__).parameters
        return ShardedDataModule(**{name: node[name] for name in parameter_names if name in node})

    def is_run_complete(self) -> bool:
        """Return whether the run is complete. A higher `max_time` resumes a stopped run."""
        state = self.directory.find_resumable_state(self.job, self.inputs)
        if state is None or not state.is_complete or not self.directory.metrics_path.exists():
            return False
        has_ended = state.status == "finished" or state.seconds >= self.schedule.max_seconds
        return has_ended and self.directory.has_valid_best_checkpoint(state)


class TrainingComponents(JobData):
    """A job's module, datamodule and schedule. Building them checks the job before it starts."""

    module: BaseModule

    @override
    def _build_datamodule(self) -> ShardedDataModule:
        self.module, datamodule = build_module_and_datamodule(self.job.config)
        return datamodule
