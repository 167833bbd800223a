"""The preparation pipeline: read, validate, split and write a dataset."""

import os
import pickle
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock, Timeout

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.file_io import annotate_os_errors
from anyface_pl.core.progress import ProgressCallback
from anyface_pl.datasets.filtering import filter_items
from anyface_pl.datasets.image_validation import validate_images
from anyface_pl.datasets.notes import Note, format_note, is_exclusion
from anyface_pl.datasets.path_patterns import SPLITS
from anyface_pl.datasets.pseudo_labels import PseudoLabeler
from anyface_pl.datasets.recipe import Recipe
from anyface_pl.datasets.record_builder import RecordBuilder, RecordVariants
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.splits import DEV, EXCLUDED, Splitter
from anyface_pl.shards.index import CONTENT_COLUMN
from anyface_pl.shards.manifest import Manifest
from anyface_pl.shards.preparation_log import PreparationLog
from anyface_pl.shards.record import Record
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.writer import DatasetEntry, validate_output_directory, write_dataset

_MAX_DEFAULT_WORKERS = 16


def prepare_dataset(
    recipe: Recipe,
    source_path: Path,
    output_directory: Path,
    *,
    allow_missing: bool = False,
    skip_bad: bool = False,
    pseudo_labeler: PseudoLabeler | None = None,
    worker_count: int | None = None,
    on_progress: ProgressCallback = lambda description, total: None,
) -> tuple[Manifest, PreparationLog]:
    """Convert a source dataset to shards.

    Args:
        recipe: How to read the source, and what its labels mean.
        source_path: The source's directory, or one label file.
        output_directory: The directory of the shards. An earlier version in it is replaced.
        allow_missing: Continue when images that the labels name are missing.
        skip_bad: Exclude and count images that are corrupt or have invalid labels.
        pseudo_labeler: A model that supplies labels which the source lacks.
        worker_count: The number of threads. By default there is one for each core, up to 16.
        on_progress: Called once for each image in each stage, with the stage's name and size.

    Returns:
        The manifest that was written, and the log with the first location of each note.
    """
    name = recipe.name or output_directory.resolve().name
    worker_count = worker_count or min(os.process_cpu_count() or 1, _MAX_DEFAULT_WORKERS)
    log = PreparationLog()
    source = SourceDirectory(source_path, log)
    splitter, builder = Splitter(recipe.split, source), RecordBuilder(recipe, log, pseudo_labeler)
    # The splits are known only after the last image, so the records are spooled to disk.
    with _lock_output(output_directory), tempfile.TemporaryFile(buffering=0) as spool_file:
        validate_output_directory(output_directory, name)
        spool, excluded_counts = _RecordSpool(spool_file), Counter[str]()
        items = filter_items(
            recipe, source, splitter, allow_missing=allow_missing, has_model=bool(pseudo_labeler)
        )
        with_color_hash = (recipe.split.by or "").lower() == "scene"
        for item, image_info in validate_images(
            items, worker_count, with_color_hash=with_color_hash
        ):
            on_progress("Validating", None)
            try:
                if isinstance(image_info, UserError):
                    raise image_info
                records = builder.build_records(item, image_info)
            except UserError as error:
                if not skip_bad:
                    raise
                log.record_issue(Note.EXCLUDED_INVALID, error)
                records = None
            if records and item.image and not isinstance(image_info, UserError):
                splitter.add_image(item, image_info)
                spool.append(records, item.image)
            elif item.split:
                excluded_counts[item.split] += 1
        # A metric on an official split with excluded images must be reported as partial.
        log.missing_counts += excluded_counts
        if not splitter.content_hashes:
            raise _make_empty_dataset_error(log)
        if not recipe.name:  # A name taken from the directory does not identify the dataset.
            _reject_other_dataset(output_directory, np.array(splitter.content_hashes))
        dataset_info, splits = builder.build_dataset_info(name), splitter.assign_splits()
        manifest = write_dataset(
            output_directory,
            dataset_info,
            _iter_entries(spool, splitter, splits, recipe.merge_identical, log),
            log,
            worker_count=worker_count,
            on_progress=lambda _: on_progress("Writing", len(splits)),
        )
    return manifest, log


@contextmanager
def _lock_output(output_directory: Path) -> Iterator[None]:
    """Lock a sibling file of `output_directory`, since the directory itself is replaced."""
    directory = output_directory.resolve()
    lock = FileLock(directory.with_name(f".{directory.name}.prepare.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another `anyface prepare` is writing to {output_directory}. Each dataset needs its "
            "own directory: choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _reject_other_dataset(output_directory: Path, content_hashes: np.ndarray) -> None:
    """Raise if `output_directory` has a valid dataset with none of the (N,) `content_hashes`."""
    try:
        dataset = ShardSet(output_directory)
        indexes = [dataset.load_index(split) for split in dataset.manifest.splits]
    except UserError:  # There is no dataset, or a corrupt one, which may be replaced.
        return
    if not any(np.isin(index[CONTENT_COLUMN], content_hashes).any() for index in indexes):
        raise UserError(
            f"{output_directory} contains a dataset that has no image in common with this source. "
            "Choose another --out, or remove that directory to replace the dataset."
        )


def _make_empty_dataset_error(log: PreparationLog) -> UserError:
    reasons = (
        format_note(key, count, log.first_locations.get(key))
        for key, count in log.notes.items()
        if is_exclusion(key)
    )
    return UserError(f"Nothing was written, because every image was excluded: {'; '.join(reasons)}")


class _RecordSpool:
    """An append-only list of records and their images in an unbuffered temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets = file, array("Q", [0])

    def append(self, records: RecordVariants, image: Path | bytes) -> None:
        unwritten_bytes = memoryview(pickle.dumps((records, image)))
        self._offsets.append(self._offsets[-1] + len(unwritten_bytes))
        with annotate_os_errors(Path(tempfile.gettempdir())):
            while unwritten_bytes:
                unwritten_bytes = unwritten_bytes[self._file.write(unwritten_bytes) :]

    def load(self, index: int) -> tuple[RecordVariants, Path | bytes]:
        start, end = self._offsets[index : index + 2]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))


def _select_record(records: RecordVariants, split: int, log: PreparationLog) -> Record:
    """Return the variant for a split, and count the model's labels if it contains them."""
    if split > DEV:
        return records.reported
    for task, count in records.filled_counts.items():
        log.record_issue(Note.MODEL_LABELLED.with_detail(task), records.training.name, count)
    return records.training


def _iter_entries(
    spool: _RecordSpool,
    splitter: Splitter,
    splits: np.ndarray,
    merge_identical: bool,
    log: PreparationLog,
) -> Iterator[DatasetEntry]:
    """Yield the spooled records. With `merge_identical`, identical images are merged."""
    keep_indices = np.flatnonzero(splits != EXCLUDED)
    index_groups: Iterable[np.ndarray] = keep_indices[:, None]
    if merge_identical:
        content_hashes = np.array(splitter.content_hashes)
        keep_indices = keep_indices[np.argsort(content_hashes[keep_indices], kind="stable")]
        group_starts = np.unique(content_hashes[keep_indices], return_index=True)[1]
        index_groups = np.split(keep_indices, group_starts[1:])
    for index, *copy_indices in index_groups:
        split = splits[index]
        records, image = spool.load(index)
        record = _select_record(records, split, log)
        if copy_indices:
            copy_faces = [
                _select_record(spool.load(copy_index)[0], split, log).faces
                for copy_index in copy_indices
            ]
            faces = Faces.concatenate([record.faces, *copy_faces])
            unique_indices = np.sort(np.unique(faces.boxes, axis=0, return_index=True)[1])
            record = replace(record, faces=faces[unique_indices])
            log.record_issue(Note.IMAGE_MERGED, record.name, len(copy_indices))
        yield DatasetEntry(SPLITS[split], record, image, splitter.perceptual_hashes[index])
