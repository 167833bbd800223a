"""Files that list the images of each split: the user's lists, and those of the source."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.image_index import ImageIndex
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import (
    find_split_word,
    has_image_suffix,
    parse_sibling_splits,
    parse_split_name,
    remove_image_suffix,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, normalize_text, read_head

_VOC_LIST_PATTERN = "ImageSets/Main/*.txt"


class UserSplitLists:
    """The lists of `--split-list`. A line matches each image whose path ends with it.

    Args:
        list_files: The path of each split's list, absolute or relative to the source.
        source: The source dataset.
    """

    def __init__(self, list_files: Mapping[Any, str], source: SourceDirectory) -> None:
        self._default_split = None if "train" in list_files else "train"
        self._entries: dict[str, tuple[str, str]] = {}
        index = ImageIndex(source)
        for split, list_file in list_files.items():
            path = source.root / list_file
            if not any(iter_nonblank_lines(path)):
                raise UserError(f"{path} is empty. It must name one image on each line.")
            for location, line in iter_nonblank_lines(path):
                key = _make_key(_remove_stale_prefix(line, path, source, index))
                listed_split, _ = self._entries.setdefault(key, (split, f"{line} ({location})"))
                if listed_split != split:
                    raise UserError(
                        f"{location}: {line} is also listed for {listed_split}. Remove one line."
                    )
        self._unmatched_entries = dict(self._entries)

    def match_image(self, image_name: str) -> str | None:
        """Return the image's split: train if it is unlisted, or None if train has a list too."""
        components = _make_key(image_name).split("/")
        for start in range(len(components)):
            if (path_suffix := "/".join(components[start:])) in self._entries:
                self._unmatched_entries.pop(path_suffix, None)
                return self._entries[path_suffix][0]
        return self._default_split

    def iter_unmatched_entries(self) -> Iterator[tuple[str, str]]:
        """Yield the split and the location of each line that has matched no image."""
        return iter(self._unmatched_entries.values())


class DeclaredSplits:
    """The splits that a source declares in its config or list files.

    An image that is listed twice is assigned to the held-out split. However, if a held-out split
    contains all of train (`val: images` with `train: images`), train's images remain in train.

    Args:
        images_by_split: The images that the source lists for each split.
        source: The source dataset.
        unresolved_entries: Descriptions of the declared paths that do not exist.

    Attributes:
        image_directories: The directories that contain the listed images.
    """

    def __init__(
        self,
        images_by_split: Mapping[str, list[Path]],
        source: SourceDirectory,
        unresolved_entries: Iterable[str] = (),
    ) -> None:
        self._source = source
        self._unresolved_entries = list(unresolved_entries)
        directories = {image.parent for images in images_by_split.values() for image in images}
        self.image_directories = set(filter(Path.is_dir, directories))
        keys_by_split = {
            split: {_make_key(source.get_relative_name(image)) for image in images}
            for split, images in images_by_split.items()
        }
        train_keys = keys_by_split.get("train", set())
        self._split_by_key: dict[str, str] = {}
        for split in ("val", "test", "dev", "train"):
            keys = keys_by_split.get(split, set())
            if split != "train" and train_keys and train_keys <= keys:
                source.log.record_remark(Note.SPLIT_EQUALS_TRAIN.with_detail(split))
                keys = keys - train_keys
            for key in sorted(keys):
                if (assigned_split := self._split_by_key.setdefault(key, split)) != split:
                    source.log.record_issue(Note.LISTED_TWICE.with_detail(assigned_split), key)
        self._listed_splits = set(self._split_by_key.values())

    def get_split(self, image_name: str) -> str | None:
        """Return the split of an image, or None if the source's lists omit it."""
        directory_split = self._source.find_split(image_name)
        if split := self._split_by_key.get(_make_key(image_name)):
            # Lists without a held-out split do not override directories such as images/val.
            return (directory_split or split) if self._listed_splits == {"train"} else split
        if directory_split is None and self._unresolved_entries:
            raise UserError(
                f"{self._unresolved_entries[0]} does not exist, so the split of {image_name} is "
                "unknown. Correct that path."
            )
        split = directory_split or "train"
        return None if split in self._listed_splits else split


def read_image_list(path: Path, source: SourceDirectory, index: ImageIndex) -> list[Path]:
    """Return the images that a list file names. A line that matches no image is counted.

    The result includes the path that such a line states, so that its label file is counted as a
    missing image of the right split.
    """
    images, missing_images = [], []
    for location, line in iter_nonblank_lines(path):
        reference = line.replace("\\", "/")
        image = source.find_image(reference, path) if "/" in reference else None
        if image and (not reference.startswith("/") or image.is_relative_to(source.root)):
            images.append(image)
        elif matches := index.find_matches(reference) or ([image] if image else []):
            images += matches
        else:
            missing_images.append(path.parent / reference)
            source.log.record_issue(Note.LISTED_IMAGE_MISSING, location)
    if missing_images and not images:
        raise UserError(
            f"None of the {len(missing_images):,} images that {path} lists is in {source.root}. "
            "Add the images to that directory, or correct the list."
        )
    return images + missing_images


def find_declared_splits(
    source: SourceDirectory, directory: Path | None = None
) -> DeclaredSplits | None:
    """Read lists such as val.txt in the source's root, or VOC's ImageSets/Main/val.txt.

    Args:
        source: The source dataset.
        directory: The only directory to search, instead of the root and ImageSets/Main.

    Returns:
        None unless a val, dev or test list exists, since a train list defines no held-out split.
    """
    list_directory = directory or source.root
    paths = (list_directory / name for name in source.list_names(list_directory))
    index = ImageIndex(source)
    candidates = [path for path in paths if _is_image_list(path, index)]
    split_by_stem = parse_sibling_splits(path.stem for path in candidates)
    splits = {path: split_by_stem[path.stem] for path in candidates if path.stem in split_by_stem}
    if directory is None:
        # VOC's per-class lists, such as face_val.txt, also name the images without that class.
        voc_paths = (path for path, _ in source.find_files(_VOC_LIST_PATTERN))
        splits |= {path: split for path in voc_paths if (split := parse_split_name(path.stem))}
    words = {path: find_split_word(path).lower() for path in splits}
    if "train" in words.values():
        splits = {path: split for path, split in splits.items() if words[path] != "trainval"}
    if set(splits.values()) <= {"train"}:
        return None
    images_by_split: dict[str, list[Path]] = {}
    for path, split in splits.items():
        images_by_split.setdefault(split, []).extend(read_image_list(path, source, index))
    return DeclaredSplits(images_by_split, source)


def _is_image_list(path: Path, index: ImageIndex) -> bool:
    if path.suffix.lower() != ".txt" or not find_split_word(path) or not path.is_file():
        return False
    first_line = read_head(path).replace("\0", "").strip().partition("\n")[0].strip()
    return has_image_suffix(first_line) or bool(first_line and index.find_matches(first_line))


def _remove_stale_prefix(
    line: str, list_path: Path, source: SourceDirectory, index: ImageIndex
) -> str:
    """Return the image's name in the source if `line` is a path that identifies one file."""
    reference = line.replace("\\", "/")
    if "/" not in reference:
        return reference
    if reference.startswith("/") and Path(reference).is_file():
        matches = index.find_matches(reference) or [Path(reference)]
    elif source.has_parent_directory(reference, list_path):
        return reference
    else:
        matches = index.find_matches(reference)
    return source.get_relative_name(matches[0]) if len(matches) == 1 else reference


def _make_key(name: str) -> str:
    return remove_image_suffix(normalize_text(name).removeprefix("./").lower())
