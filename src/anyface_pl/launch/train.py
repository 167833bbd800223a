"""Dispatch of `anyface train` to a single job, a sweep or a search."""

import signal
from collections.abc import Sequence
from pathlib import Path

from hydra.types import RunMode

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import open_composer
from anyface_pl.launch.local import run_job
from anyface_pl.launch.overrides import normalize_overrides
from anyface_pl.launch.sweep import Sweep, run_slurm_jobs, summarize_results
from anyface_pl.runs.source_digest import compute_module_digest
from anyface_pl.training.signals import Interrupted


def run_training(
    arguments: Sequence[str],
    *,
    multirun: bool = False,
    config_directory: Path | None = None,
    config_name: str = "config",
) -> None:
    """Run or queue the jobs that the overrides describe.

    Args:
        arguments: Overrides as they are typed on the command line.
        multirun: Whether overrides may list several values. `search=` implies `multirun`.
        config_directory: A directory with user configs.
        config_name: The primary config.

    Raises:
        UserError: The config is invalid, or a job failed.
        SystemExit: A signal stopped training. The status is 128 plus the signal's number.
    """
    compute_module_digest.cache_clear()
    multirun = multirun or any(argument.startswith("search=") for argument in arguments)
    overrides = normalize_overrides(arguments, multirun=multirun)
    try:
        with open_composer(config_directory, config_name) as composer:
            config = composer.compose(overrides, RunMode.MULTIRUN if multirun else RunMode.RUN)
            if multirun or config.hydra.mode == RunMode.MULTIRUN:
                sweep = Sweep(composer, config, overrides)
                if config.get("search"):
                    _run_search(sweep)
                else:
                    sweep.run()
                return
            composer.cache_composition(overrides, config)
            job = composer.compose_job(overrides)
        if job.config["launcher"]["name"] == "local":
            run_job(job)
        else:
            summarize_results(run_slurm_jobs([job]))
    except Interrupted as interruption:
        raise SystemExit(interruption.exit_status) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None


def _run_search(sweep: Sweep) -> None:
    try:
        from anyface_pl.launch.search import Search
    except ModuleNotFoundError as error:
        if error.name != "optuna":
            raise
        raise UserError("search=optuna needs Optuna: pip install 'anyface_pl[search]'") from None
    Search(sweep).run()
