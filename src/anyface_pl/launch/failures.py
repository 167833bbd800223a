"""Reporting of a job's exceptions: a message for a `UserError`, otherwise a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from anyface_pl.core.errors import UserError
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import JobInputs, RunDirectory
from anyface_pl.runs.source_digest import find_user_modules


class RunPruned(Exception):  # noqa: N818 (named like optuna.TrialPruned, and not an error)
    """A search's pruner has stopped the job."""


def record_exception(directory: RunDirectory, error: BaseException) -> None:
    """Write error.txt, with the traceback unless `error` is a `UserError`."""
    if isinstance(error, UserError):
        directory.record_failure(str(error))
    else:
        directory.record_failure(
            describe_exception(error), "".join(traceback.format_exception(error))
        )


@contextmanager
def record_build_failure(job: JobSpec) -> Iterator[None]:
    """Write error.txt for an unexpected exception that is raised before the run starts.

    An invalid config value creates no run directory, and a complete run is left unchanged.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, UserError):
            directory = RunDirectory.from_job(job)
            with suppress(UserError, OSError), directory.lock():
                state = directory.find_resumable_state(job)
                state = state or directory.start_run(job, JobInputs(), "failed")
                if not state.is_complete:
                    directory.error_path.unlink(missing_ok=True)
                    record_exception(directory, error)
        raise


def is_user_facing_error(error: BaseException) -> bool:
    """Return whether the message of `error` suffices without its type and traceback."""
    return isinstance(error, UserError | OSError)


def describe_exception(error: BaseException) -> str:
    """Return the message of an exception, with its type unless it is written for users."""
    return str(error) if is_user_facing_error(error) else f"{type(error).__name__}: {error}"


def is_raised_in_user_code(error: BaseException, job: JobSpec) -> bool:
    """Return whether the traceback passes through a package that one of the job's targets names."""
    user_packages = {name.partition(".")[0] for name in find_user_modules(job.config)}
    return any(
        frame.f_globals.get("__name__", "").partition(".")[0] in user_packages
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
