"""A job's SLURM options, from the site file, the overrides and the Trainer's devices."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator

from anyface_pl.core.errors import UserError
from anyface_pl.core.validation import NonNegativeInt, PositiveFloat, PositiveInt
from anyface_pl.launch.config_validation import list_violations
from anyface_pl.launch.slurm_commands import NodeGroup
from anyface_pl.runs.job_spec import JobSpec

# The usual allocation for each GPU: the training process and seven loader workers.
_DEFAULT_CPUS_PER_TASK = 8
_MAX_SIGNAL_DELAY_SECONDS = 120
_MAX_SITE_FILE_BYTES = 2**16
_MAX_SITE_FILE_DEPTH = 2
_GPU_OPTIONS = ("gpus", "gpus_per_node", "gpus_per_task")
_GIGABYTES_PER_UNIT = {"M": 2**-10, "G": 1, "T": 2**10}


def parse_time_limit(value: Any) -> Any:
    """Convert SLURM's MM:SS, HH:MM:SS or D-HH[:MM[:SS]] to minutes. Other values pass through."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(value))
    if match is None:
        return value
    fields = [int(field) for field in match[2].split(":")]
    if match[1] is None and len(fields) < 3:
        fields.insert(0, 0)
    hours, minutes, seconds = [*fields, 0, 0][:3]
    return (int(match[1] or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _parse_gigabytes(value: Any) -> Any:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])B?", str(value).upper())
    return float(match[1]) * _GIGABYTES_PER_UNIT[match[2]] if match else value


class SlurmOptions(BaseModel):
    """The keys of the site file and of `launcher`. docs/cluster.md describes them."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    comment: str | None = None
    gpu_type: str | None = None
    timeout_min: Annotated[PositiveInt, BeforeValidator(parse_time_limit)] = 60
    array_parallelism: PositiveInt = 256
    cpus_per_task: PositiveInt | None = None
    mem_gb: Annotated[PositiveFloat, BeforeValidator(_parse_gigabytes)] | None = None
    mem_per_cpu: str | None = None
    mem_per_gpu: str | None = None
    signal_delay_s: PositiveInt | None = None
    max_num_timeout: NonNegativeInt = 100
    setup: list[str] = []
    additional_parameters: dict[str, str | bool] = {}

    @field_validator("setup", mode="before")
    @classmethod
    def _wrap_single_line(cls, value: Any) -> Any:
        lines = [value] if isinstance(value, str) else value
        if isinstance(lines, list) and any(isinstance(line, dict) for line in lines):
            raise ValueError('a shell line that contains ": " must be quoted')
        return lines

    @field_validator("additional_parameters")
    @classmethod
    def _normalize_options(cls, options: dict[str, str | bool]) -> dict[str, str | bool]:
        """Convert names to submitit's format, and `true` to a flag without a value."""
        return {
            name.lstrip("-").replace("-", "_"): str(value).lower() == "true" or value
            for name, value in options.items()
            if str(value).lower() != "false"
        }


def build_submitit_parameters(job: JobSpec, node_groups: Sequence[NodeGroup]) -> dict[str, Any]:
    """Return the parameters of `submitit.SlurmExecutor` for a job, with `max_num_timeout`.

    Args:
        job: A job with `launcher=slurm`.
        node_groups: The cluster's nodes, which determine the defaults for GPUs and CPUs.
    """
    trainer = job.config["trainer"]
    device_count = trainer["devices"]
    if not isinstance(device_count, int) or device_count < 1:
        raise UserError(
            f"trainer.devices={device_count} is invalid with launcher=slurm: it must be the number "
            "of devices on each node."
        )
    options = read_slurm_options(job.config["launcher"])
    extra_options = {"requeue": True, **options.additional_parameters}
    # sbatch uses this `time`, and submitit needs the same limit to count a job's timeouts.
    minutes = parse_time_limit(extra_options.get("time", options.timeout_min))
    minutes = minutes if isinstance(minutes, int) and minutes else options.timeout_min

    partition = (
        extra_options.get("partition") or options.partition or os.environ.get("SBATCH_PARTITION")
    )
    partitions = str(partition).split(",") if partition else None
    nodes = [
        group
        for group in node_groups
        if (group.partition in partitions if partitions else group.is_default_partition)
    ] or node_groups
    if trainer["accelerator"] == "auto":
        uses_gpus = bool(options.gpu_type) or any(group.has_gpus for group in nodes)
    else:
        uses_gpus = trainer["accelerator"] != "cpu"
    has_gpu_option = "gpu" in str(extra_options.get("gres", "")) or any(
        name in extra_options for name in _GPU_OPTIONS
    )
    gpu_request = f"{options.gpu_type}:{device_count}" if options.gpu_type else device_count

    node_cpu_counts = [group.cpu_count for group in nodes if group.has_gpus or not uses_gpus]
    available_cpu_count = max(node_cpu_counts, default=math.inf) / device_count
    cpus_per_task = max(1, int(min(_DEFAULT_CPUS_PER_TASK, available_cpu_count)))
    if (worker_count := job.config["data"]["workers"]) is not None:
        cpus_per_task = worker_count + 1

    parameters = options.model_dump(exclude={"gpu_type", "timeout_min", "mem_gb"}) | {
        "job_name": job.sweep or "anyface",
        "time": minutes,
        "signal_delay_s": options.signal_delay_s or min(_MAX_SIGNAL_DELAY_SECONDS, 15 * minutes),
        "mem": options.mem_gb and f"{math.ceil(1024 * options.mem_gb)}M",
        "nodes": trainer["num_nodes"],
        "ntasks_per_node": device_count,
        "cpus_per_task": options.cpus_per_task or cpus_per_task,
        # gpus_per_task would hide from each task the GPUs that NCCL must access.
        "gpus_per_node": gpu_request if uses_gpus and not has_gpu_option else None,
        "stderr_to_stdout": True,
        "additional_parameters": extra_options,
    }
    return {name: value for name, value in parameters.items() if value is not None}


def read_slurm_options(launcher: Mapping[str, Any]) -> SlurmOptions:
    """Merge the non-null options of the `launcher` node over those of the site file."""
    default_path = Path(os.environ.get("XDG_CONFIG_HOME", "~/.config"), "anyface", "slurm.yaml")
    path = Path(launcher["site"] or default_path).expanduser()
    site_values = _read_site_file(path) if launcher["site"] or path.exists() else {}
    _validate_options(site_values, f"{path}: ")
    overrides = {
        key: value
        for key, value in launcher.items()
        if value is not None and key not in ("name", "wait", "site")
    }
    return _validate_options(site_values | overrides, "launcher.")


def _validate_options(values: dict[str, Any], key_prefix: str) -> SlurmOptions:
    if unknown_keys := [key for key in values if key not in SlurmOptions.model_fields]:
        raise UserError(
            f"{key_prefix}{unknown_keys[0]} is not a site option. The options are "
            f"{', '.join(SlurmOptions.model_fields)}. Nodes and GPUs are set by trainer.num_nodes "
            "and trainer.devices."
        )
    try:
        return SlurmOptions.model_validate(values)
    except ValidationError as error:
        violation = list_violations(error, values)[0]
        raise UserError(key_prefix + violation.format_message()) from None


def _read_site_file(path: Path) -> dict[str, Any]:
    """Read every scalar as text. YAML 1.1 would parse 12:00:00 as 43200 and 0123 as 83."""
    try:
        with path.open("rb") as file:
            contents = file.read(_MAX_SITE_FILE_BYTES + 1)
        if len(contents) > _MAX_SITE_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_SITE_FILE_BYTES:,} bytes")
        root = yaml.compose(contents, yaml.SafeLoader)
        values = {} if root is None else _convert_node(root, depth=0)
    except RecursionError:
        raise UserError(f"The site file {path} exceeds the parser's nesting limit.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"The site file {path} cannot be read: {error}") from None
    if not isinstance(values, dict):
        raise UserError(f"The site file {path} must have lines such as `partition: gpu`.")
    return values


def _convert_node(node: yaml.Node, depth: int) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if depth > _MAX_SITE_FILE_DEPTH:
        raise ValueError(
            f"line {node.start_mark.line + 1} exceeds nesting depth {_MAX_SITE_FILE_DEPTH}"
        )
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, depth + 1) for item in node.value]
    mapping = {}
    for key_node, value_node in node.value:
        if (key := str(key_node.value)) in mapping:
            raise ValueError(f"line {key_node.start_mark.line + 1} repeats the key {key}")
        mapping[key] = _convert_node(value_node, depth + 1)
    return {key: value for key, value in mapping.items() if value is not None}
