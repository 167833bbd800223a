"""The run directory: its files, its state in run.json, and the rules for resuming in it."""

import json
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.migration import fill_missing_settings, migrate_run_state
from anyface_pl.runs.job_spec import JobSpec, find_differing_keys
from anyface_pl.runs.provenance import get_slurm_job_id

FORMAT_VERSION = 2
STATE_FILENAME = "run.json"

_LOCK_TIMEOUT_SECONDS = 2
_TRACEBACK_SEPARATOR = "\n\n--- Traceback ---\n"


@dataclass(frozen=True)
class JobInputs:
    """Digests of what a job reads besides its config. See `RunState` for the two fields."""

    checksums: dict[str, str] = field(default_factory=dict)
    input_digests: dict[str, str] = field(default_factory=dict)


@dataclass
class RunState:
    """The contents of run.json. The field names are its keys.

    Attributes:
        status: queued, running, interrupted, failed, pruned (by a search), stopped (by
            `trainer.max_time`) or finished. A run that received SIGKILL remains running.
        settings: See `JobSpec`, as for `overrides`, `swept` and `sweep`.
        checksums: Dataset name to the checksum of its manifest.
        input_digests: `init`, `teacher` and each user module to a digest of its contents.
        starts: For each start and resume, the first step, code, packages and devices.
        validations: Each validated step to its selection metric, or None if it had no value.
        best_step: The step of best.ckpt.
        selection: The selection metric of best.ckpt.
        step: The step of last.ckpt.
        seconds: The training time up to last.ckpt, over all starts.
        wandb_id: The id of the W&B run, which is constant across resumes.
        slurm_job: The id of the SLURM job that last queued or ran this run.
        settings_version: The format version of the release that started the run.
    """

    status: str = "queued"
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, str] = field(default_factory=dict)
    swept: list[str] = field(default_factory=list)
    sweep: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    input_digests: dict[str, str] = field(default_factory=dict)
    starts: list[dict[str, Any]] = field(default_factory=list)
    validations: dict[str, float | None] = field(default_factory=dict)
    best_step: int | None = None
    selection: float | None = None
    step: int = 0
    seconds: float = 0.0
    wandb_id: str = field(default_factory=lambda: secrets.token_hex(6))
    slurm_job: str | None = None
    settings_version: int = FORMAT_VERSION

    @property
    def is_complete(self) -> bool:
        """Whether training has ended and best.ckpt has been evaluated."""
        return self.status in ("finished", "stopped")

    @property
    def device_hours(self) -> float:
        """The device-hours up to last.ckpt, including validation."""
        boundaries = [*(start.get("seconds", 0.0) for start in self.starts), self.seconds]
        intervals = zip(self.starts, pairwise(boundaries), strict=True)
        return sum(start["ranks"] * (end - begin) for start, (begin, end) in intervals) / 3600


class RunDirectory:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_path = path / "config.yaml"
        self.last_checkpoint_path = path / "last.ckpt"
        self.best_checkpoint_path = path / "best.ckpt"
        self.metrics_path = path / "metrics.json"
        self.log_path = path / "log.csv"
        self.plot_directory = path / "plots"
        self.slurm_log_path = path / "slurm.log"
        self.error_path = path / "error.txt"
        self._state_path = path / STATE_FILENAME
        self._result_paths = (
            self.last_checkpoint_path,
            self.best_checkpoint_path,
            self.metrics_path,
        )

    @classmethod
    def from_job(cls, job: JobSpec) -> RunDirectory:
        """Return the directory that the job's `run_dir` names."""
        return cls(Path(job.config["run_dir"]))

    def read_state(self) -> RunState | None:
        """Return the state in run.json, or None if the file does not exist."""
        if not self._state_path.is_file():
            return None
        try:
            payload = migrate_run_state(json.loads(self._state_path.read_bytes()))
            check_format_version(payload.pop("format"), FORMAT_VERSION, self._state_path)
            state = RunState(**payload)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self._state_path} is corrupt ({error!r}). Restore it, or choose another run_dir."
            ) from None
        if not state.is_complete and self.error_path.exists():
            state.status = "failed"
        return state

    def write_state(self, state: RunState) -> None:
        """Replace run.json atomically."""
        with atomic_write(self._state_path) as temporary_path:
            payload = {"format": FORMAT_VERSION, **asdict(state)}
            temporary_path.write_text(json.dumps(payload, indent=1))

    def read_version_1_state(self) -> RunState | None:
        """Return the state of a run that version 1 started, if it has a checkpoint or metrics."""
        with suppress(UserError):
            state = self.read_state() if any(map(Path.exists, self._result_paths)) else None
            if state is not None and state.settings_version == 1:
                return state
        return None

    def read_error(self) -> str | None:
        """Return the message in error.txt without its traceback, or None if there is no file."""
        if not self.error_path.exists():
            return None
        return self.error_path.read_text(encoding="utf-8").partition(_TRACEBACK_SEPARATOR)[0]

    def record_failure(self, message: str, traceback: str | None = None) -> None:
        """Write error.txt. Any rank may write it; only the first error, the cause, is recorded."""
        with suppress(OSError), self.error_path.open("x", encoding="utf-8") as file:
            file.write(message + _TRACEBACK_SEPARATOR + traceback if traceback else message)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory and lock it. The kernel releases the lock on process exit."""
        self.path.mkdir(parents=True, exist_ok=True)
        file_lock = FileLock(self.path / ".lock")
        try:
            file_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise UserError(
                f"{self.path} is in use by another job. Wait for it, or choose another run_dir."
            ) from None
        try:
            yield
        finally:
            file_lock.release()

    def find_resumable_state(
        self, job: JobSpec, inputs: JobInputs | None = None, *, is_queued: bool = False
    ) -> RunState | None:
        """Return the state of the run that `job` would continue, or None if it starts a new one.

        Args:
            job: The job to compare with the stored run.
            inputs: The job's digests. With None, only the settings are compared.
            is_queued: A SLURM job is queued for this directory, so the stored settings are
                binding although no checkpoint exists yet.

        Raises:
            UserError: The directory contains a different run, or files that no run wrote.
        """
        state = self.read_state()
        if state is None:
            for path in (*self._result_paths, self.config_path, self.log_path, self.error_path):
                if path.exists():
                    raise UserError(
                        f"{self.path} contains {path.name} but no {STATE_FILENAME}, so it is not "
                        "a resumable run. Choose another run_dir."
                    )
            return None
        if not is_queued and not any(path.exists() for path in self._result_paths):
            return None

        changes = _describe_setting_changes(state, job, is_queued)
        if not changes and inputs is not None:
            changes = _describe_input_changes(state, inputs)
        if changes:
            remedy = "Restore them, or choose another run_dir."
            if self.best_checkpoint_path.exists():
                remedy += f" To start from its weights, add init={self.best_checkpoint_path}."
            listing = "".join(f"\n  {change}" for change in changes)
            raise UserError(f"{self.path} contains a run with other settings:{listing}\n{remedy}")
        return state

    def has_valid_best_checkpoint(self, state: RunState) -> bool:
        """Return whether best.ckpt is intact; False means that last.ckpt can replace it.

        Raises:
            UserError: best.ckpt is missing or corrupt, and last.ckpt has other weights.
        """
        with (
            suppress(FileNotFoundError, zipfile.BadZipFile, EOFError),
            zipfile.ZipFile(self.best_checkpoint_path) as archive,
        ):
            if archive.testzip() is None:
                return True
        if state.best_step in (None, state.step) and self.last_checkpoint_path.exists():
            return False
        raise UserError(
            f"{self.best_checkpoint_path} (step {state.best_step}) is missing or corrupt. "
            "Restore it, or choose another run_dir to train again."
        )

    def start_run(self, job: JobSpec, inputs: JobInputs, status: str) -> RunState:
        """Prepare the locked directory for `job`, and return the state written to run.json."""
        state = self.find_resumable_state(job, inputs)
        if state is None:
            state, previous_state = RunState(), self.read_state()
            # A start that ended before its first checkpoint continues the same W&B run.
            if previous_state and previous_state.settings == job.settings:
                state.wandb_id = state.wandb_id if previous_state.step else previous_state.wandb_id
        if state.validations and not self.last_checkpoint_path.exists():
            raise UserError(
                f"{self.last_checkpoint_path} is missing, and a restart would overwrite "
                f"{self.best_checkpoint_path.name}. Choose another run_dir, or delete this one."
            )
        if state.best_step is not None and not self.has_valid_best_checkpoint(state):
            self.best_checkpoint_path.unlink(missing_ok=True)

        state.status = status
        state.slurm_job = get_slurm_job_id() if status == "running" else None
        state.settings = job.settings
        state.overrides, state.swept, state.sweep = job.overrides, job.swept, job.sweep
        state.checksums, state.input_digests = inputs.checksums, inputs.input_digests
        for stale_path in (self.error_path, *self.path.glob(".*.partial*")):
            stale_path.unlink(missing_ok=True)
        self.write_state(state)
        with atomic_write(self.config_path) as temporary_path:
            temporary_path.write_text(yaml.safe_dump(job.config, sort_keys=False))
        return state


def _describe_setting_changes(state: RunState, job: JobSpec, is_queued: bool) -> list[str]:
    stored_settings: Mapping[str, Any] = state.settings
    if state.settings_version == 1:
        stored_settings = fill_missing_settings(state.settings, job.settings, job.overrides)
    # `select` has no effect before the first validation, so it can be corrected until then.
    is_select_binding = is_queued or bool(state.validations)
    return [
        f"{key}: {stored_settings.get(key)} -> {job.settings.get(key)}"
        for key in find_differing_keys(stored_settings, job.settings)
        if key != "select" or is_select_binding
    ]


def _describe_input_changes(state: RunState, inputs: JobInputs) -> list[str]:
    changes = [
        f"the dataset {name} has other contents"
        for name in find_differing_keys(state.checksums, inputs.checksums)
    ]
    for name, digest in state.input_digests.items():
        if inputs.input_digests.get(name) != digest:
            is_model = name in ("init", "teacher")
            changes.append(
                f"the file of {name}= has other contents"
                if is_model
                else f"the source of {name}, or of a module that it imports, has changed"
            )
    return changes
