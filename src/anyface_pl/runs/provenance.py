"""The code, commit, package versions and SLURM job that a run records."""

import hashlib
import os
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# Written into the copy of the package that SLURM jobs run, which is outside the git checkout.
COMMIT_FILENAME = "COMMIT"


def compute_code_digest() -> str:
    """Return a digest of this package's source files, including uncommitted changes."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY).as_posix()
        digest.update(relative_path.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def get_commit() -> str | None:
    """Return the git commit of this package, or None if it is not in a git checkout."""
    commit_path = PACKAGE_DIRECTORY / COMMIT_FILENAME
    if commit_path.exists():
        return commit_path.read_text() or None
    if not (PACKAGE_DIRECTORY.parents[1] / ".git").exists():
        return None
    try:
        process = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=PACKAGE_DIRECTORY, capture_output=True, text=True
        )
    except FileNotFoundError:
        return None
    return process.stdout.strip() or None


def get_slurm_job_id() -> str | None:
    """Return the id of this process's SLURM job in the format of `squeue --array`, if any."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


@cache
def get_package_versions() -> dict[str, str]:
    """Return the versions of Python and of every installed package."""
    # Directory names are much faster to read than each distribution's metadata.
    site_packages = Path(str(metadata.distribution("torch").locate_file("")))
    versions = sorted(path.stem.split("-", 1) for path in site_packages.glob("*-*.dist-info"))
    return {"python": platform.python_version(), **dict(versions)}
