"""Writing a prepared dataset: shuffled, reproducible byte for byte, and atomic."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import annotate_os_errors
from anyface_pl.core.label_schema import Attribute
from anyface_pl.shards.manifest import MANIFEST_FILENAME, DatasetInfo, LabelCoverage, Manifest
from anyface_pl.shards.preparation_log import PreparationLog
from anyface_pl.shards.record import Record
from anyface_pl.shards.split_writer import SplitWriter

SHARD_BYTES = 128 << 20
_DATASET_FILENAME = re.compile(rf"{MANIFEST_FILENAME}|\w+-\d{{5}}\.tar|\w+\.index\.npy")
_STALE_AFTER_SECONDS = 24 * 60 * 60


class DatasetEntry(NamedTuple):
    """One input of `write_dataset`.

    Attributes:
        split: The name of the split.
        record: The labels.
        image: The encoded image, or its path, which is read only when its shard is written.
        perceptual_hash: The result of `compute_perceptual_hash`. If None, the writer
            decodes the image to compute the hash.
    """

    split: str
    record: Record
    image: Path | bytes
    perceptual_hash: bytes | None = None


def write_dataset(
    output_directory: Path,
    info: DatasetInfo,
    entries: Iterable[DatasetEntry],
    log: PreparationLog | None = None,
    *,
    shard_bytes: int = SHARD_BYTES,
    worker_count: int | None = None,
    on_progress: Callable[[int], None] = lambda image_count: None,
) -> Manifest:
    """Write a dataset to a temporary directory, and then move it to `output_directory`.

    Args:
        output_directory: Must be missing, empty, or an earlier copy of the same dataset.
        info: The semantics of the labels. Omitted attribute classes and ranges are inferred.
        entries: The records and images, in any order.
        log: The counts for the manifest, which are read after `entries` is exhausted.
        shard_bytes: The approximate size of a shard.
        worker_count: The number of threads that write shards.
        on_progress: Called with 1 after each image is written.

    Returns:
        The manifest that was written.
    """
    log = log or PreparationLog()
    output_directory = output_directory.resolve()
    validate_output_directory(output_directory, info.name)
    with (
        annotate_os_errors(output_directory),
        _make_temporary_directory(output_directory) as temporary_directory,
    ):
        new_directory = temporary_directory / "new"
        new_directory.mkdir()
        with (
            (temporary_directory / "spool").open("w+b") as spool,
            ThreadPoolExecutor(worker_count) as pool,
        ):
            writers: dict[str, SplitWriter] = {}
            for split, record, image, perceptual_hash in entries:
                if split not in writers:
                    writers[split] = SplitWriter(split, spool)
                writers[split].add_entry(record, image, perceptual_hash)
            splits = {
                split: writers[split].write_files(
                    new_directory,
                    missing_count=log.missing_counts[split],
                    shard_bytes=shard_bytes,
                    pool=pool,
                    on_progress=on_progress,
                )
                for split in sorted(writers)
            }
        if not splits:
            raise UserError(f"No image was found for {info.name}, so nothing was written.")
        coverages = [split_info.coverage for split_info in splits.values()]
        attributes = [
            _infer_attribute(attribute, coverages) for attribute in info.labels.attributes
        ]
        info = replace(info, labels=replace(info.labels, attributes=attributes))
        manifest_bytes = Manifest(info, splits, dict(log.notes)).to_json().encode()
        (new_directory / MANIFEST_FILENAME).write_bytes(manifest_bytes)
        with FileLock(output_directory.with_name(f".{output_directory.name}.commit.lock")):
            # Another process may have written to the directory since the first validation.
            validate_output_directory(output_directory, info.name)
            if output_directory.exists():
                output_directory.rename(temporary_directory / "old")
            shutil.move(new_directory, output_directory)
    return Manifest.from_json(manifest_bytes, output_directory / MANIFEST_FILENAME)


def validate_output_directory(output_directory: Path, dataset_name: str) -> None:
    """Raise `UserError` if the directory has contents other than a copy of `dataset_name`.

    That copy may be corrupt or incomplete.
    """
    filenames = set()
    if output_directory.exists():
        filenames = {path.name for path in output_directory.iterdir()}
    if any(filename.endswith(".index.npy") for filename in filenames):
        filenames = {name for name in filenames if not _DATASET_FILENAME.fullmatch(name)}
    if filenames:
        raise UserError(
            f"{output_directory} contains files that are not part of a prepared dataset, such as "
            f"{min(filenames)}. Use a separate directory for each dataset."
        )
    existing_name = dataset_name
    with suppress(UserError, FileNotFoundError):
        manifest_path = output_directory / MANIFEST_FILENAME
        existing_name = Manifest.from_json(manifest_path.read_bytes(), manifest_path).info.name
    if existing_name != dataset_name:
        raise UserError(
            f"{output_directory} contains the dataset {existing_name}, not {dataset_name}. "
            "Remove it, or use another directory."
        )


@contextmanager
def _make_temporary_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a hidden sibling directory, after removing the stale directories of killed runs."""
    prefix, parent = f".{output_directory.name}.partial-", output_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    stale_time = time.time() - _STALE_AFTER_SECONDS
    for path in parent.iterdir():
        with suppress(FileNotFoundError):
            if path.name.startswith(prefix) and path.stat().st_mtime < stale_time:
                shutil.rmtree(path, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as directory:
        yield Path(directory)


def _infer_attribute(attribute: Attribute, coverages: list[LabelCoverage]) -> Attribute:
    """Fill in the range or classes that a declaration omits, from the labels of all splits."""
    name = attribute.name
    if attribute.is_numeric:
        bounds = [bound for coverage in coverages for bound in coverage.ranges.get(name, [])]
        bounds = bounds or [0, 1]
        return replace(attribute, range=attribute.range or [min(bounds), max(bounds)])
    observed_classes = {label for coverage in coverages for label in coverage.classes.get(name, {})}
    undeclared_classes = sorted(observed_classes - set(attribute.classes))
    return replace(attribute, classes=[*attribute.classes, *undeclared_classes])
