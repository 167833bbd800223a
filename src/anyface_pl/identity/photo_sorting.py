"""Copying photos into directories by the domains of their faces."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import NamedTuple

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.core.output_directory import (
    FileSignature,
    OutputManifest,
    lock_output_directory,
    remove_empty_parents,
)
from anyface_pl.identity.gate import GatedDetector
from anyface_pl.inference.batch_prediction import report_progress
from anyface_pl.inference.file_discovery import find_files
from anyface_pl.inference.image_sources import FileSource

CATEGORIES = ("real", "cartoon", "animal", "mixed", "no-face")


class SortedPhoto(NamedTuple):
    """The outcome for one photo. `category` and `target_path` are None if it is unreadable."""

    path: Path
    category: str | None = None
    target_path: Path | None = None
    is_already_sorted: bool = False


def get_category(faces: Faces) -> str:
    """Return the name of the directory for a photo with these faces."""
    categories = {"real" if domain == HUMAN_DOMAIN else domain for domain in faces.domain}
    return "mixed" if len(categories) > 1 else next(iter(categories), "no-face")


def find_photos_to_sort(source_path: Path, output_directory: Path) -> list[FileSource]:
    """Return the photos under `source_path`, without an earlier run's copies inside it."""
    source = source_path.resolve()
    if source == output_directory.resolve():
        raise UserError(
            f"--out {output_directory} is also the source. Choose another directory, which may "
            "lie inside it."
        )
    directories = [(output_directory / category).resolve() for category in CATEGORIES]
    excluded_directories = [
        directory for directory in directories if not source.is_relative_to(directory)
    ]
    files = find_files([source_path], include_videos=False)
    return [
        file
        for file in files
        if not any(map(file.path.resolve().is_relative_to, excluded_directories))
    ]


def sort_photos(
    detector: GatedDetector, source_path: Path, output_directory: Path, *, dry_run: bool = False
) -> Iterator[SortedPhoto]:
    """Copy each photo to `output_directory/CATEGORY/PATH_UNDER_SOURCE`.

    No file is replaced, and no photo is stored in two categories: a copy that an earlier run made
    in another category is moved, and a copy that the user moved is not modified.

    Args:
        detector: finds and classifies the faces.
        source_path: a directory of photos, or one photo.
        output_directory: receives the category directories.
        dry_run: report the targets, and write nothing.

    Yields:
        The outcome for each photo.
    """
    files = find_photos_to_sort(source_path, output_directory)
    with nullcontext() if dry_run else lock_output_directory(output_directory, "sort"):
        copier = _PhotoCopier(output_directory, dry_run)
        predictions = report_progress(detector.detector.stream(files), files)
        try:
            for file, prediction in zip(files, predictions, strict=True):
                path, relative_path = file.path, Path(file.path.name)
                if source_path.is_dir():
                    relative_path = file.path.relative_to(source_path.absolute())
                    path = source_path / relative_path
                if prediction.error:
                    yield SortedPhoto(path)
                    continue
                category = get_category(detector.classify_domains(prediction.faces))
                yield copier.copy_photo(path, category, relative_path)
        finally:
            if not dry_run:
                copier.manifest.write(copier.copies.items())


class _PhotoCopier:
    """Copies photos into an output directory, and records the copies in a manifest."""

    def __init__(self, output_directory: Path, dry_run: bool) -> None:
        self.output_directory, self.dry_run = output_directory, dry_run
        self.manifest = OutputManifest(output_directory, "sort")
        self.copies = self.manifest.read_unchanged_files()

    def copy_photo(self, path: Path, category: str, relative_path: Path) -> SortedPhoto:
        """Ensure that the output directory contains one copy of the photo at `path`."""
        target_path, exists = _find_target(path, self.output_directory / category / relative_path)
        if exists:
            return SortedPhoto(path, category, target_path, is_already_sorted=True)
        stale_paths = []
        for other_category in CATEGORIES:
            preferred_path = self.output_directory / other_category / relative_path
            other_path, exists = _find_target(path, preferred_path)
            if exists and not other_path.samefile(path):
                if other_path not in self.copies:
                    return SortedPhoto(path, other_category, other_path, is_already_sorted=True)
                stale_paths.append(other_path)
        if not self.dry_run:
            _copy_atomically(path, target_path)
            self.copies[target_path] = FileSignature.from_path(target_path)
            for stale_path in stale_paths:
                stale_path.unlink()
                del self.copies[stale_path]
            remove_empty_parents(stale_paths, self.output_directory)
        return SortedPhoto(path, category, target_path)


def _find_target(path: Path, preferred_path: Path) -> tuple[Path, bool]:
    """Return the first of NAME, NAME-2, ... that is unused or a copy, and whether it exists."""
    target_path = preferred_path
    for number in count(2):
        if not os.path.lexists(target_path):
            break
        if target_path.is_file() and filecmp.cmp(path, target_path, shallow=False):
            return target_path, True
        target_path = preferred_path.with_stem(f"{preferred_path.stem}-{number}")
    return target_path, False


def _copy_atomically(path: Path, target_path: Path) -> None:
    """Copy with permissions and times. An interrupted copy never has the target's name."""
    target_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".copying-", dir=target_path.parent) as directory:
        Path(shutil.copy2(path, directory)).replace(target_path)
