"""The specification of one training job, and the name of its run directory."""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Keys that control where and how a job executes, and not what it trains. They may change when a
# run is resumed.
RUNTIME_KEYS = (
    "run_dir",
    "launcher",
    "logger",
    "search",
    "published",
    "checkpoint_every",
    "compile",
    "callbacks.checkpoint",
    "callbacks.device_stats",
    "callbacks.lr_monitor",
    "callbacks.model_checkpoint",
    "callbacks.model_summary",
    "callbacks.preemption",
    "callbacks.progress_bar",
    "callbacks.throughput",
    "data.augment_on_device",
    "data.cache",
    "data.overlap_transfers",
    "data.root",
    "data.stage",
    "data.workers",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.max_time",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.enable_progress_bar",
    "trainer.enable_model_summary",
    "trainer.profiler",
)

_RUNTIME_PREFIXES = tuple(f"{key}." for key in RUNTIME_KEYS)
_MAX_NAME_LENGTH = 100
_UNSAFE_CHARACTER = re.compile(r"[^A-Za-z0-9_.=+-]")


@dataclass(frozen=True)
class JobSpec:
    """A composed job as built-in values, which later edits of the YAML files cannot change.

    Attributes:
        config: The resolved config, with an absolute `run_dir`.
        settings: The config values that determine the result, under dotted keys.
        overrides: The job's command-line overrides, from key to value text.
        swept: The keys of `overrides` that the job's sweep varies.
        sweep: The name of the job's sweep, or None for a single job.
    """

    config: dict[str, Any]
    settings: dict[str, Any]
    overrides: dict[str, str]
    swept: list[str]
    sweep: str | None


def is_runtime_key(key: str) -> bool:
    """Return whether a dotted key is one of `RUNTIME_KEYS` or is nested under one."""
    return f"{key}.".startswith(_RUNTIME_PREFIXES)


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of a nested mapping under dotted keys. Lists and `{}` count as leaves."""
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            leaves |= flatten_config(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def find_differing_keys(*mappings: Mapping[str, Any]) -> list[str]:
    """Return the sorted keys whose values differ between the mappings. A missing key is None."""
    all_keys = {key for mapping in mappings for key in mapping}
    return sorted(
        key
        for key in all_keys
        if any(mapping.get(key) != mappings[0].get(key) for mapping in mappings)
    )


def redact_credentials(text: str) -> str:
    """Remove the user name and password from every URL in `text`."""
    return re.sub(r"://[^/\"]*@", "://", text)


def make_directory_name(overrides: Mapping[str, str], preferred_keys: Collection[str] = ()) -> str:
    """Build a run directory name from overrides, such as `model=van_fcos,seed=1`.

    Args:
        overrides: Key to value text.
        preferred_keys: The overrides to show if the name must be abbreviated. By default, the
            shortest ones.

    Returns:
        An ASCII name. If the full name is too long or has unsafe characters, it is abbreviated
        and ends with a digest of all overrides.
    """
    assignments = {key: f"{key}={value}" for key, value in sorted(overrides.items())}
    full_name = ",".join(assignments.values())
    is_safe = not any(map(_UNSAFE_CHARACTER.search, assignments.values()))
    if is_safe and len(full_name) <= _MAX_NAME_LENGTH:
        return full_name or "demo"

    segments: list[str] = []
    candidate_keys = preferred_keys or assignments
    for key in sorted(candidate_keys, key=lambda key: ("." in key, len(assignments[key]))):
        if len(",".join([*segments, assignments[key]])) <= _MAX_NAME_LENGTH:
            segments.append(_UNSAFE_CHARACTER.sub("-", redact_credentials(assignments[key])))
    digest = hashlib.sha256(repr(assignments).encode()).hexdigest()[:8]
    return ",".join([*sorted(segments), digest])


def resolve_job_directory(
    sweep_directory: Path, overrides: Mapping[str, str], swept_keys: Collection[str]
) -> Path:
    """Return the run directory of one job of a sweep.

    An abbreviated name depends on which keys are swept, so an existing directory is looked up by
    its digest. A sweep that is repeated over more keys then finds its earlier runs.
    """
    name = make_directory_name(overrides, [key for key in swept_keys if key in overrides])
    last_segment = name.rpartition(",")[2]
    if "=" in last_segment:
        return sweep_directory / name
    return next(sweep_directory.glob(f"*{last_segment}"), sweep_directory / name)
