"""Copying a prepared dataset to a node's local disk."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.shards.manifest import MANIFEST_FILENAME, FileInfo
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.storage import ShardStorage

_THREAD_COUNT = 4


def stage_dataset(dataset: ShardSet, staging_root: str) -> None:
    """Copy a dataset to local disk, verify the copy, and redirect `dataset` to it.

    The ranks and jobs of a node share one copy: the first process creates it under a lock. The
    directory is named after the manifest's digest, so a stale copy is never reused.

    Args:
        dataset: The dataset, whose `storage` is replaced.
        staging_root: The parent directory of the copy. Environment variables are expanded.
    """
    staging_root = os.path.expandvars(staging_root)
    if "$" in staging_root:
        raise UserError(
            f"data.stage={staging_root} contains an environment variable that is not set on this "
            "node. Set the variable, or use a literal path."
        )
    manifest_digest = hashlib.sha256(dataset.manifest_bytes).hexdigest()
    directory = Path(staging_root).expanduser() / manifest_digest[:16]
    directory.mkdir(parents=True, exist_ok=True)
    source_storage = dataset.storage
    splits = dataset.manifest.splits.values()
    file_infos = [file_info for split in splits for file_info in (split.index, *split.shards)]
    with FileLock(directory / ".lock"), ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for temporary_path in directory.glob(".*.partial*"):
            temporary_path.unlink()
        list(
            pool.map(lambda file_info: _copy_file(source_storage, file_info, directory), file_infos)
        )
        if not (directory / MANIFEST_FILENAME).exists():
            with atomic_write(directory / MANIFEST_FILENAME) as temporary_path:
                temporary_path.write_bytes(dataset.manifest_bytes)
    dataset.storage = ShardStorage(str(directory))


def _copy_file(source_storage: ShardStorage, file_info: FileInfo, directory: Path) -> None:
    target_path = directory / file_info.name
    if target_path.name != file_info.name:
        raise UserError(
            f"{source_storage.get_path(MANIFEST_FILENAME)} lists {file_info.name!r}, which is "
            "outside the dataset's directory. Prepare the dataset again."
        )
    if target_path.exists() and target_path.stat().st_size == file_info.size:
        return
    file_bytes = source_storage.read_bytes(file_info.name)
    if hashlib.sha256(file_bytes).hexdigest() != file_info.sha256:
        raise UserError(
            f"{source_storage.get_path(file_info.name)} is truncated or corrupt. "
            "Copy or prepare the dataset again."
        )
    with atomic_write(target_path) as temporary_path:
        temporary_path.write_bytes(file_bytes)
