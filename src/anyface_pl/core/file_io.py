"""Atomic writes, package resources and CSV escaping."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def annotate_os_errors(path: Path) -> Iterator[None]:
    """Set `path` as the filename of an `OSError` that has none, such as ENOSPC from a write."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise


def sync_file(path: Path) -> None:
    """Flush a file's contents to the storage device."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` atomically when the block succeeds.

    The temporary file is hidden, has the same directory and suffix, and is deleted on failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        with annotate_os_errors(path):
            yield temporary_path
            sync_file(temporary_path)
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_resource_directory(name: str) -> Path:
    """Return `conf`, `experiments` or `data_prep`, in the installed package or the checkout."""
    package_directory = Path(__file__).resolve().parents[1]
    installed_directory = package_directory / name
    if installed_directory.is_dir():
        return installed_directory
    return package_directory.parents[1] / name


def escape_csv_cell(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r", "\n"))
    ):
        return f"'{cell}"
    return cell
