"""Queries of the SLURM cluster, and the environment in which jobs are submitted."""

import getpass
import os
import re
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from submitit.helpers import clean_env

from anyface_pl.core.errors import UserError

_COMMAND_TIMEOUT_SECONDS = 120
# Variables that select the cluster. SLURM's other variables describe an allocation.
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one partition that have the same resources."""

    partition: str
    is_default_partition: bool
    cpu_count: int
    has_gpus: bool


def run_slurm_command(*command: str) -> list[str]:
    """Run a SLURM command, and return the lines of its output."""
    # Variables such as SQUEUE_STATES and SINFO_PARTITION would filter the output.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SINFO_"))
    }
    try:
        process = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env=environment,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise UserError(
            f"launcher=slurm needs SLURM, but {command[0]} is not on the PATH. "
            "Run this on a login node, or use launcher=local."
        ) from None
    except subprocess.TimeoutExpired as error:
        raise UserError(f"{command[0]} timed out after {error.timeout:.0f} seconds.") from None
    if process.returncode:
        raise UserError(f"{command[0]} failed: {process.stderr.strip()}")
    return process.stdout.splitlines()


def list_active_job_ids() -> set[str]:
    """Return the ids of the user's pending and running jobs, in hidden partitions too."""
    user_option = f"--user={getpass.getuser()}"
    return set(
        run_slurm_command("squeue", "--all", user_option, "--array", "--noheader", "--format=%i")
    )


def list_node_groups() -> list[NodeGroup]:
    """Return the CPU count and GPU availability of the nodes in each partition."""
    groups = []
    for line in run_slurm_command("sinfo", "--all", "--exact", "--noheader", "--format=%P|%c|%G"):
        if match := re.fullmatch(r"(.+?)(\*?)\|(\d+)\|(.*)", line):
            groups.append(NodeGroup(match[1], bool(match[2]), int(match[3]), "gpu" in match[4]))
    return groups


def get_max_array_size() -> int:
    """Return the largest number of jobs that one array may have."""
    configuration = "\n".join(run_slurm_command("scontrol", "show", "config"))
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", configuration)
    # A MaxArraySize of 0 disables arrays, and submitit submits a single job without one.
    return max(1, min(map(int, limits), default=1))


@contextmanager
def isolate_submission_environment(option_names: Collection[str]) -> Iterator[None]:
    """Unset the variables of an enclosing allocation, which a submitted job would inherit.

    Args:
        option_names: The sbatch options that the job sets. The user's SBATCH_* defaults are
            retained, except those for `option_names`, which would override the job's values.
    """
    retained_variables = {
        name: value
        for name, value in os.environ.items()
        if name in _CLUSTER_VARIABLES
        or (name.startswith("SBATCH_") and name.removeprefix("SBATCH_").lower() not in option_names)
    }
    with clean_env():
        os.environ.update(retained_variables)
        yield
