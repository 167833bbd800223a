"""The launcher and the grid sweeper of `anyface train --multirun`."""

from collections.abc import Sequence
from typing import Any, override

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig


class AnyFaceLauncher(Launcher):
    """Trains each job, locally or on SLURM, and returns its selection metric to the sweeper.

    `anyface train` selects this launcher, with an `anyface_pl.launch.sweep.Sweep` as the task.
    """

    @override
    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.sweep = task_function

    @override
    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        results = self.sweep.run_batch(job_overrides)
        # A failed job returns NaN, because a FAILED status would make the sweeper stop.
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=result.selection)
            for overrides, result in zip(job_overrides, results, strict=True)
        ]


class GridSweeper(BasicSweeper):
    """Hydra's basic sweeper without the composition of every job, which takes 0.2 s each."""

    @override
    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """Do nothing: `AnyFaceLauncher` validates the batch before it starts a job."""


ConfigStore.instance().store(
    group="hydra/launcher",
    name="anyface",
    node={"_target_": f"{__name__}.{AnyFaceLauncher.__name__}"},
    provider="anyface_pl",
)
