"""Case-insensitive lookup of the label files and images of a source dataset."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import IMAGE_SUFFIXES
from anyface_pl.datasets.path_patterns import (
    find_split_word,
    has_image_suffix,
    match_pattern,
    parse_sibling_splits,
    parse_split_name,
)
from anyface_pl.datasets.text_parsing import normalize_text
from anyface_pl.shards.preparation_log import PreparationLog

_SUFFIX_SEARCH_ORDER = sorted(IMAGE_SUFFIXES, key=lambda suffix: (suffix != ".jpg", suffix))
_IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
_COCO_FILE_NAME = re.compile(r"(?:instances|person_keypoints)_(.+)\.json")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


class SourceDirectory:
    """The directory that a dataset is read from, or one label file and its directory.

    Attributes:
        root: The absolute path of the directory. Image names are relative to it.
        label_file: The single label file to read, if the user named one.
        log: Collects the notes of this preparation.
    """

    def __init__(self, path: Path, log: PreparationLog) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist. Pass the dataset's directory.")
        if path.is_file() and path.suffix.lower() in _ARCHIVE_SUFFIXES:
            raise UserError(f"{path} is an archive. Extract it, and pass the directory.")
        path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow symlinks)
        self.label_file = path if path.is_file() else None
        self.root = path.parent if self.label_file else path
        self.log = log
        self._get_spellings = lru_cache(64)(_list_spellings)
        self._get_subdirectory = lru_cache(4096)(self.resolve_directory)
        self._get_image_directories = lru_cache(64)(self._list_image_directories)
        self._get_label_context = lru_cache(1)(_get_label_context)
        self._get_subdirectory_splits = lru_cache(4096)(self._read_subdirectory_splits)

    def iter_files(self, directory: Path | None = None) -> Iterator[str]:
        """Yield the path of each non-hidden file below `directory` (default: `root`), sorted."""
        visited_paths = set()
        walk = os.walk(directory or self.root, followlinks=True, onerror=_raise_error)
        for parent, subdirectories, names in walk:
            real_path = os.path.realpath(parent)
            if real_path in visited_paths:
                subdirectories.clear()
                continue
            visited_paths.add(real_path)
            subdirectories[:] = sorted(
                name for name in subdirectories if not name.startswith((".", "__MACOSX"))
            )
            names.sort()
            yield from (f"{parent}{os.sep}{name}" for name in names if not name.startswith("."))

    def find_files(
        self, pattern: str, directory: Path | None = None
    ) -> Iterator[tuple[Path, dict[str, str]]]:
        """Yield each file that matches the path pattern, with the fields that it captures."""
        for path in self.iter_files(directory):
            if (fields := match_pattern(pattern, path)) is not None:
                yield Path(path), fields

    def list_names(self, directory: Path) -> list[str]:
        """Return the names of the non-hidden entries of one directory."""
        return [
            name
            for spellings in self._get_spellings(directory).values()
            for name in spellings
            if not name.startswith(".")
        ]

    def resolve_file(
        self, directory: Path, reference: str, *, by_stem: bool = False
    ) -> Path | None:
        """Return `directory / reference` as it is spelled on disk, or None if it does not exist.

        Args:
            directory: The directory that `reference` is relative to.
            reference: A relative path in any letter case, with either path separator.
            by_stem: `reference` has no suffix, and any image suffix matches.
        """
        parent_reference, _, name = reference.replace("\\", "/").rpartition("/")
        if (parent := self._get_subdirectory(directory, parent_reference)) is None:
            return None
        if not by_stem and os.path.exists(f"{parent}/{name}"):  # noqa: PTH110 (avoids a listing)
            return parent / name
        suffixes = _SUFFIX_SEARCH_ORDER if by_stem else [""]
        spellings = (self._find_spelling(parent, name + suffix) for suffix in suffixes)
        return next((parent / spelling for spelling in spellings if spelling), None)

    def resolve_directory(self, directory: Path, reference: str) -> Path | None:
        """Return the subdirectory `reference` (a POSIX path) as it is spelled on disk, or None."""
        for component in reference.split("/"):
            if component == "..":
                directory = directory.parent
            elif (directory / component).is_dir():
                directory = directory / component
            elif spelling := self._find_spelling(directory, component):
                directory = directory / spelling
            else:
                return None
        return directory

    def find_image(self, reference: str, label_path: Path) -> Path | None:
        """Return the image that a label file refers to, with or without a suffix, or None."""
        by_stem = not has_image_suffix(reference)
        images = (
            self.resolve_file(directory, reference, by_stem=by_stem)
            for directory in self._get_search_directories(reference, label_path)
        )
        return next(filter(None, images), None)

    def has_parent_directory(self, reference: str, label_path: Path) -> bool:
        """Return whether a POSIX image reference names a directory, and that directory exists."""
        parent_reference = reference.rpartition("/")[0]
        return bool(parent_reference.strip("./")) and any(
            self._get_subdirectory(directory, parent_reference)
            for directory in self._get_search_directories(reference, label_path)
        )

    def get_relative_name(self, path: Path | str) -> str:
        """Return `path` relative to `root`, in POSIX form."""
        text, prefix = str(path).replace(os.sep, "/"), f"{self.root.as_posix()}/"
        if text.startswith(prefix):
            return text.removeprefix(prefix)
        return Path(os.path.relpath(path, self.root)).as_posix()

    def find_split(self, *relative_names: str, person: str | None = None) -> str | None:
        """Return the split that the directories of files state. Exact names take precedence.

        Args:
            *relative_names: POSIX file paths relative to `root`, in order of precedence.
            person: A directory with this name is a person label, not a split name.
        """
        directories = [
            (parts[:index], name)
            for parts in (tuple(path.split("/")) for path in relative_names)
            for index, name in enumerate(parts[:-1])
            if name != person
        ]
        exact_splits = (parse_split_name(name) for _, name in directories)
        affixed_splits = (
            self._get_subdirectory_splits(parent).get(name) for parent, name in directories
        )
        return next(filter(None, exact_splits), None) or next(filter(None, affixed_splits), None)

    def _read_subdirectory_splits(self, parts: tuple[str, ...]) -> dict[str, str]:
        directory = self.root.joinpath(*parts)
        names = self.list_names(directory)
        return parse_sibling_splits(name for name in names if (directory / name).is_dir())

    def _find_spelling(self, directory: Path, name: str) -> str | None:
        spellings = self._get_spellings(directory).get(normalize_text(name).lower(), ())
        return name if name in spellings else next(iter(spellings), None)

    def _get_search_directories(self, reference: str, label_path: Path) -> list[Path]:
        if reference.startswith("/"):
            return [Path("/")]
        return self._get_image_directories(*self._get_label_context(label_path))

    def _list_image_directories(self, label_directory: Path, subset: str) -> list[Path]:
        """Return the directories that may contain a label file's images, nearest first."""
        top_directory = self.root.parent if self.label_file else self.root
        candidates = []
        for ancestor in (label_directory, *label_directory.parents):
            # Below `ancestor`, labels/val corresponds to images/val.
            mirrored_path = "/".join(label_directory.relative_to(ancestor).parts[1:])
            for directory_name in (*_IMAGE_DIRECTORY_NAMES, ""):
                for subdirectory in (mirrored_path, subset, ""):
                    reference = "/".join(filter(None, (directory_name, subdirectory)))
                    candidates.append(self._get_subdirectory(ancestor, reference))
            if ancestor == top_directory:
                break
        return [directory for directory in dict.fromkeys(candidates) if directory]


def _get_label_context(label_path: Path) -> tuple[Path, str]:
    """Return a label file's directory and subset name ("default" in instances_default.json)."""
    coco_name = _COCO_FILE_NAME.fullmatch(label_path.name)
    return label_path.parent, find_split_word(label_path) or (coco_name[1] if coco_name else "")


def _list_spellings(directory: Path) -> dict[str, tuple[str, ...]]:
    """Map each normalized, lowercase entry name of `directory` to its spellings on disk."""
    spellings: dict[str, tuple[str, ...]] = {}
    for name in sorted(os.listdir(directory)) if directory.is_dir() else ():  # noqa: PTH208
        key = normalize_text(name).lower()
        spellings[key] = (*spellings.get(key, ()), name)
    return spellings


def _raise_error(error: OSError) -> None:
    raise error
