"""Submission of jobs to SLURM with a snapshot of their config and code, through submitit."""

import json
import logging
import os
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from anyface_pl.core.console_logging import configure_console_logging
from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.launch import slurm_commands
from anyface_pl.launch.failures import is_user_facing_error
from anyface_pl.launch.local import run_job
from anyface_pl.launch.slurm_config import build_submitit_parameters
from anyface_pl.runs import provenance
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import JobInputs, RunDirectory
from anyface_pl.training.signals import Interrupted

logger = logging.getLogger(__name__)

_MAX_POLL_INTERVAL_SECONDS = 30


class SlurmTask(submitit.helpers.Checkpointable):
    """The callable that each SLURM task runs. submitit pickles it and requeues it on SIGUSR2."""

    def __call__(self, job_path: str) -> None:
        """Run the `JobSpec` that is stored as JSON at `job_path`."""
        configure_console_logging()
        try:
            run_job(JobSpec(**json.loads(Path(job_path).read_bytes())))
        except Interrupted as interruption:
            sys.stdout.flush()
            if os.environ["SLURM_PROCID"] != "0":
                os._exit(0)  # Any other status would kill rank 0 before it has requeued the job.
            if interruption.signum == signal.SIGUSR2:
                signal.raise_signal(signal.SIGUSR2)  # submitit's handler is installed again.
            sys.exit(interruption.exit_status)
        except (UserError, OSError) as error:
            sys.exit(f"error: {error}")


def submit_jobs(jobs: Sequence[JobSpec], *, skip_invalid: bool = False) -> list[JobSpec]:
    """Queue the jobs that are neither complete nor queued.

    Args:
        jobs: Jobs with `launcher=slurm`.
        skip_invalid: Log the error of a job that fails its check, and queue the others. By default
            the error is raised and no job is queued. An error of SLURM itself is always raised.

    Returns:
        The jobs that were skipped as invalid.
    """
    invalid_jobs = []
    node_groups = slurm_commands.list_node_groups()
    parameter_texts = [json.dumps(build_submitit_parameters(job, node_groups)) for job in jobs]
    active_job_ids = slurm_commands.list_active_job_ids()
    built_variants: set[str] = set()
    # All jobs of an array have the same resources, and a sweep may vary them.
    arrays: dict[str, list[tuple[JobSpec, JobInputs]]] = defaultdict(list)
    for job, parameter_text in zip(jobs, parameter_texts, strict=True):
        try:
            inputs = _check_job(job, active_job_ids, built_variants)
        except Exception as error:
            name = RunDirectory.from_job(job).path.name
            if skip_invalid:
                needs_traceback = not is_user_facing_error(error)
                logger.error("error: In %s: %s", name, error, exc_info=needs_traceback)
                invalid_jobs.append(job)
                continue
            if isinstance(error, UserError):
                raise UserError(f"Nothing was queued. In {name}: {error}") from None
            raise
        if inputs is not None:
            arrays[parameter_text].append((job, inputs))

    max_array_size = slurm_commands.get_max_array_size()
    for parameter_text, job_inputs in arrays.items():
        for array in batched(job_inputs, max_array_size, strict=False):
            for job, inputs in array:
                with (directory := RunDirectory.from_job(job)).lock():
                    directory.start_run(job, inputs, "queued")
            _submit_array([job for job, _ in array], json.loads(parameter_text))
    return invalid_jobs


def iter_ended_jobs(jobs: Sequence[JobSpec]) -> Iterator[JobSpec]:
    """Yield each job when it leaves the queue, and record a failure if it has no final status.

    squeue is polled, because sacct, which submitit uses, is not configured on every cluster.
    """
    pending_jobs, poll_interval = list(jobs), 1.0
    while pending_jobs:
        time.sleep(poll_interval)
        poll_interval = min(1.1 * poll_interval, _MAX_POLL_INTERVAL_SECONDS)
        try:
            active_job_ids = slurm_commands.list_active_job_ids()
        except UserError as error:
            logger.warning("%s Retrying.", error)
            continue
        for job in list(pending_jobs):
            directory = RunDirectory.from_job(job)
            state = directory.read_state()
            if state is not None and state.slurm_job in active_job_ids:
                continue
            if state is not None and state.status in ("queued", "running"):
                directory.record_failure(
                    f"SLURM job {state.slurm_job} ended early. See {directory.slurm_log_path}."
                )
            pending_jobs.remove(job)
            yield job


def _check_job(
    job: JobSpec, active_job_ids: set[str], built_variants: set[str]
) -> JobInputs | None:
    """Check a job on the submitting machine, and return its inputs if it must be queued.

    Args:
        job: The job to check.
        active_job_ids: The user's SLURM jobs.
        built_variants: The configs whose datamodule and module were built without an error. A new
            run that differs from one of them only in its seed or in float values is not built.
    """
    # Imported here, because a starting job imports this module before it handles signals.
    from anyface_pl.launch.components import JobData, TrainingComponents
    from anyface_pl.launch.trainer_builder import validate_trainer_on_cpu

    directory = RunDirectory.from_job(job)
    state = directory.read_state()
    is_queued = state is not None and state.slurm_job in active_job_ids
    resumable_state = directory.find_resumable_state(job, is_queued=is_queued)
    if is_queued:
        return None
    variant = repr([
        (key, value) for key, value in job.settings.items()
        if key != "seed" and not isinstance(value, float)
    ])  # fmt: skip
    if resumable_state is None and variant in built_variants:
        return JobInputs()
    logger.info("Checking %s", directory.path.name)
    # A bundled datamodule runs its teacher over the train split, and the module depends on those
    # labels. The teacher therefore runs on the compute node only.
    is_bundled = job.config["datamodule"]["_target_"].startswith("anyface_pl.")
    components = JobData(job) if job.config["teacher"] and is_bundled else TrainingComponents(job)
    validate_trainer_on_cpu(job.config, components.schedule)
    built_variants.add(variant)
    return None if components.is_run_complete() else components.inputs


def _submit_array(jobs: Sequence[JobSpec], parameters: dict[str, Any]) -> None:
    directories = [RunDirectory.from_job(job) for job in jobs]
    slurm_directory = (
        directories[0].path.parent if jobs[0].sweep else directories[0].path
    ) / ".slurm"
    slurm_directory.mkdir(exist_ok=True)
    submission_directory = Path(
        tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=slurm_directory)
    )
    code_directory = submission_directory / "code"
    _copy_package(code_directory)
    job_paths = [submission_directory / f"job-{index}.json" for index in range(len(jobs))]
    for job, job_path in zip(jobs, job_paths, strict=True):
        job_path.write_text(json.dumps(asdict(job), indent=1))

    parameters["setup"] += [
        f"export PYTHONPATH={shlex.quote(str(code_directory))}${{PYTHONPATH:+:$PYTHONPATH}}",
        "export PYTHONSAFEPATH=1",  # A package in the working directory must not take precedence.
        f"export SRUN_CPUS_PER_TASK={parameters['cpus_per_task']}",
        "export SLURM_KILL_BAD_EXIT=1",  # The other ranks must not wait for a failed rank.
    ]
    executor = submitit.SlurmExecutor(
        submission_directory / "%j", parameters.pop("max_num_timeout")
    )
    executor.update_parameters(**parameters)
    option_names = [*parameters, *parameters["additional_parameters"], "timelimit"]
    try:
        with slurm_commands.isolate_submission_environment(option_names):
            submitted_jobs = executor.map_array(SlurmTask(), map(str, job_paths))
    except (FailedJobError, FailedSubmissionError) as error:
        message = f"SLURM rejected the jobs: {error}"
        for directory in directories:
            directory.record_failure(message)
        raise UserError(message) from None

    for directory, submitted_job in zip(directories, submitted_jobs, strict=True):
        job_id = submitted_job.job_id
        log_path = submission_directory / job_id / f"{job_id}_0_log.out"
        directory.slurm_log_path.unlink(missing_ok=True)
        directory.slurm_log_path.symlink_to(os.path.relpath(log_path, directory.path))
        # A job that already holds the lock has recorded its id itself.
        with suppress(UserError), directory.lock():
            state = directory.read_state()
            assert state is not None
            state.slurm_job = job_id
            directory.write_state(state)
        logger.info("Queued %s: %s", job_id, directory.path)


def _copy_package(destination: Path) -> None:
    """Copy this package and its YAML files, so that later edits do not affect queued jobs."""
    package_copy = destination / provenance.PACKAGE_DIRECTORY.name
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(provenance.PACKAGE_DIRECTORY, package_copy, ignore=ignore)
    for name in ("conf", "experiments", "data_prep"):
        shutil.copytree(get_resource_directory(name), package_copy / name, dirs_exist_ok=True)
    (package_copy / provenance.COMMIT_FILENAME).write_text(provenance.get_commit() or "")
