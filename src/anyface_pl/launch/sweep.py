"""Sweeps: a Hydra sweeper generates the jobs, and they are launched locally or on SLURM."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import ConfigComposer, get_hydra, translate_config_errors
from anyface_pl.launch.failures import describe_exception, is_user_facing_error
from anyface_pl.launch.local import run_job
from anyface_pl.launch.overrides import parse_override, quote_override_value
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import RunDirectory

logger = logging.getLogger(__name__)

MAX_JOB_COUNT = 100_000
# A larger local sweep composes only enough jobs to validate each value before the first starts.
_MAX_EAGER_JOB_COUNT = 32
_GRID_SWEEPER_TARGET = "hydra_plugins.anyface_pl_plugin.launcher.GridSweeper"


@dataclass(frozen=True)
class JobResult:
    """The outcome of a job. `selection` is its best dev metric, or NaN if it is not complete."""

    path: Path
    status: str
    selection: float = math.nan
    error: str | None = None

    @classmethod
    def from_job(cls, job: JobSpec) -> JobResult:
        """Read the outcome from the job's run directory."""
        directory = RunDirectory.from_job(job)
        state = directory.read_state()
        assert state is not None
        selection = state.selection if state.is_complete else None
        selection = math.nan if selection is None else selection
        return cls(directory.path, state.status, selection, directory.read_error())


def run_slurm_jobs(jobs: Sequence[JobSpec]) -> list[JobResult]:
    """Queue the unfinished jobs on SLURM, and wait for them if `launcher.wait` is set."""
    from anyface_pl.launch.slurm import iter_ended_jobs, submit_jobs

    submit_jobs(jobs)
    if jobs[0].config["launcher"]["wait"]:
        logger.info("Waiting. Ctrl-C does not cancel the jobs. Each run has a slurm.log.")
        for ended_count, job in enumerate(iter_ended_jobs(jobs), 1):
            logger.info("Job %d of %d has ended: %s", ended_count, len(jobs), job.config["run_dir"])
    return [JobResult.from_job(job) for job in jobs]


def run_local_job(job: JobSpec) -> JobResult:
    """Run a job on this machine. A failure is logged and returned; only a signal propagates."""
    try:
        run_job(job)
    except Exception as error:
        needs_traceback = not is_user_facing_error(error)
        logger.error("error: %s", describe_exception(error), exc_info=needs_traceback)
        return JobResult(Path(job.config["run_dir"]), "failed", error=describe_exception(error))
    return JobResult.from_job(job)


def summarize_results(results: Sequence[JobResult]) -> None:
    """Log one line for each job, and raise `UserError` if any of them did not finish."""
    for result in results:
        metric = "" if math.isnan(result.selection) else f"dev {result.selection:.4f}"
        logger.info("%-12s%-14s%s", result.status, metric, result.path)
    failures = [result for result in results if result.status in ("failed", "interrupted")]
    if failures:
        listing = "".join(
            f"\n  {result.path.name}: {result.error or result.status}" for result in failures
        )
        raise UserError(
            f"{len(failures)} of {len(results)} jobs did not finish. "
            f"The same command runs only those again.{listing}"
        )


class Sweep:
    """One multirun.

    Args:
        composer: Composes the jobs.
        config: The config that was composed in multirun mode, with its `hydra` node.
        arguments: The command line's normalized overrides.

    Attributes:
        swept_overrides: Overrides with several values, from `hydra.sweeper.params` or `arguments`.
        fixed_overrides: Overrides with one value.
        swept_keys: The keys of `swept_overrides`.
        path: The sweep directory, which contains one run directory for each job.
        results: The outcomes of the jobs launched so far.
    """

    def __init__(
        self, composer: ConfigComposer, config: DictConfig, arguments: Sequence[str]
    ) -> None:
        hydra_node = config.hydra
        self.composer, self.config, self._arguments = composer, config, arguments
        parameters = hydra_node.sweeper.get("params") or {}
        with translate_config_errors():
            override_texts = [
                *(f"{key}={values}" for key, values in parameters.items()),
                *self._arguments,
            ]
            overrides = {
                override.get_key_element(): override
                for override in map(parse_override, override_texts)
            }
        self.swept_overrides = [
            override for override in overrides.values() if override.is_sweep_override()
        ]
        self.fixed_overrides = [
            override for override in overrides.values() if not override.is_sweep_override()
        ]
        self.swept_keys = [override.key_or_group for override in self.swept_overrides]

        prefix = "search" if config.get("search") else "sweep"
        name = hydra_node.runtime.choices.get("experiment") or "-".join([prefix, *self.swept_keys])
        self.path = Path(str(config.run_dir or f"runs/{name}")).expanduser().resolve()
        self.results: list[JobResult] = []

    def compose_job(self, overrides: Sequence[str]) -> JobSpec:
        """Compose and validate one job of this sweep."""
        return self.composer.compose_job(overrides, self.path, self.swept_keys)

    def run(self) -> None:
        """Generate and launch the jobs with the configured Hydra sweeper, and summarize them."""
        arguments = [*self._arguments, *self.composer.hydra_overrides, "hydra/launcher=anyface"]
        arguments.append(f"hydra.sweep.dir={quote_override_value(self.path)}")
        if self.config.hydra.runtime.choices["hydra/sweeper"] == "basic":
            _validate_grid(self.swept_overrides)
            arguments.append(f"hydra.sweeper._target_={_GRID_SWEEPER_TARGET}")
        with translate_config_errors():
            # Hydra passes this object to `AnyFaceLauncher` as the task, which calls `run_batch`.
            get_hydra().multirun(self.composer.config_name, self, arguments, False)
        logger.info("\nCompare the runs with: anyface report %s", self.path)
        summarize_results(self.results)

    def run_batch(self, job_overrides: Sequence[Sequence[str]]) -> list[JobResult]:
        """Validate a batch of jobs and then launch them. A failed job does not stop the others."""
        job_count = len(job_overrides)
        logger.info("Validating %d jobs for %s", job_count, self.path)
        indices = _iter_covering_indices(job_overrides)
        jobs = {index: self.compose_job(job_overrides[index]) for index in indices}
        launchers = {job.config["launcher"]["name"] for job in jobs.values()}
        if len(launchers) > 1:
            raise UserError("All jobs of a sweep need the same launcher: local or slurm.")

        all_jobs = (
            jobs.get(index) or self.compose_job(overrides)
            for index, overrides in enumerate(job_overrides)
        )
        if launchers == {"slurm"}:
            results = run_slurm_jobs(list(all_jobs))
        else:
            results = []
            for job_number, job in enumerate(all_jobs, 1):
                logger.info(
                    "\nJob %d of %d: %s", job_number, job_count, Path(job.config["run_dir"]).name
                )
                results.append(run_local_job(job))
        self.results += results
        return results


def _iter_covering_indices(job_overrides: Sequence[Sequence[str]]) -> Iterator[int]:
    """Yield all indices of a small batch, or else those of the jobs with a new override."""
    seen_overrides: set[str] = set()
    for index, overrides in enumerate(job_overrides):
        if len(job_overrides) <= _MAX_EAGER_JOB_COUNT or not seen_overrides.issuperset(overrides):
            seen_overrides.update(overrides)
            yield index


def _validate_grid(swept_overrides: Sequence[Override]) -> None:
    job_count = 1
    for override in swept_overrides:
        if not override.is_discrete_sweep():
            raise UserError(f"{override.input_line} is continuous, so it needs search=optuna.")
        job_count *= sum(1 for _ in islice(override.sweep_iterator(), MAX_JOB_COUNT + 1))
    if job_count > MAX_JOB_COUNT:
        raise UserError(
            f"The sweep has more than {MAX_JOB_COUNT:,} jobs. List fewer values, or sample them "
            "with search=optuna."
        )
