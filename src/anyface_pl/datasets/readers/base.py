"""The base classes of the readers."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, override

from pydantic import BaseModel, ConfigDict, PrivateAttr

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.format_detection import LABEL_FORMATS, detect_source_formats
from anyface_pl.datasets.image_index import ImageIndex
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import (
    fill_template,
    find_directory_split,
    find_split_word,
    has_image_suffix,
    match_pattern,
    parse_split_name,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.split_lists import DeclaredSplits, find_declared_splits

type UnlabelledPolicy = Literal["background", "skip"]


class StrictModel(BaseModel):
    """A section of a recipe. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class RecipeContext(NamedTuple):
    """The parts of a recipe that affect its readers.

    Attributes:
        landmark_count: The size of the landmark scheme, or 0 if the recipe names none.
        has_crops: Each image is one face crop.
        attribute_fields: The fields that attributes are read from.
        other_fields: The fields that groups, filters and the split rule refer to.
        unlabelled: The meaning of an image without labels, if the recipe states it.
    """

    landmark_count: int = 0
    has_crops: bool = False
    attribute_fields: frozenset[str] = frozenset()
    other_fields: frozenset[str] = frozenset()
    unlabelled: UnlabelledPolicy | None = None


class Reader(StrictModel):
    """One entry of a recipe's `read` list. Subclasses implement `read_file`.

    Attributes:
        format_name: The format's key in `LABEL_FORMATS`, for formats that can be detected.
        has_split_lists: Lists such as val.txt, beside a label file or in the source's root, define
            the splits that the label file does not state.
        files: A path pattern for the label files. Its fields apply to all their images.
        image: A template for the image's path, in which `{image}` is its name in the label file;
            or a list of templates to try in order.
        pattern: A path pattern that captures further fields from each image's path.
        skip_unmatched: Exclude and count the images that `pattern` does not match.
        fields: Further fields, as templates that refer to existing fields.
        unless: A path pattern. The reader is skipped if any file matches, so that a dataset that
            is present in two layouts is read once.
    """

    format_name: ClassVar[str | None] = None
    has_split_lists: ClassVar[bool] = False

    files: str
    image: str | list[str] = "{image}"
    pattern: str | None = None
    skip_unmatched: bool = False
    fields: dict[str, str] = {}
    unless: str | None = None
    _context: RecipeContext = PrivateAttr(RecipeContext())
    _image_index: tuple[SourceDirectory, ImageIndex] | None = PrivateAttr(None)

    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        """Yield the images of the label file at `path`, from which `files` captured `fields`."""
        raise NotImplementedError

    def set_context(self, context: RecipeContext) -> None:
        """Store the recipe's `context`. `Recipe` calls this once, before any file is read."""
        self._context = context

    def has_labels(self, source: SourceDirectory) -> bool:
        """Return whether the source contains label files for this reader."""
        if self.format_name and self.files == type(self).model_fields["files"].default:
            return self.format_name in detect_source_formats(source)
        return any(self.iter_label_files(source))

    def iter_label_files(self, source: SourceDirectory) -> Iterator[tuple[Path, dict[str, str]]]:
        """Yield each label file with the fields that `files` captures from its path."""
        if source.label_file:
            yield source.label_file, match_pattern(self.files, source.label_file) or {}
        elif not (self.unless and any(source.find_files(self.unless))):
            yield from source.find_files(self.files)

    def iter_items(self, source: SourceDirectory) -> Iterator[SourceItem]:
        """Yield the images of all label files, with all their fields."""
        find_splits = cache(partial(find_declared_splits, source))
        for path, path_fields in self.iter_label_files(source):
            label_file = source.get_relative_name(path)
            for item in self.read_file(source, path, path_fields):
                item.fields, item.label_file = path_fields | item.fields, label_file
                if not self.complete_fields(source, item):
                    continue
                if self.has_split_lists and "split" not in item.fields:
                    declared_splits = find_splits(path.parent)
                    if not declared_splits and not source.label_file:
                        declared_splits = find_splits()
                    _apply_declared_splits(item, declared_splits)
                yield item

    def complete_fields(self, source: SourceDirectory, item: SourceItem) -> bool:
        """Add the fields of `pattern` and `fields` to `item`. Return False to exclude it."""
        if self.pattern:
            image_path = item.image if isinstance(item.image, Path) else item.name
            if (pattern_fields := match_pattern(self.pattern, image_path)) is not None:
                item.fields |= pattern_fields
            elif item.image is not None and self.skip_unmatched:
                source.log.record_issue(Note.EXCLUDED_PATTERN, item.name)
                return False
            elif item.image is not None:
                raise UserError(
                    f"{item.location}: {item.name} does not match the pattern {self.pattern!r}. "
                    "Rename it, change the pattern, or set `skip_unmatched: true` in the recipe."
                )
        for name, template in self.fields.items():
            if item.image is not None or "{" not in template:
                item.fields[name.lower()] = fill_template(template, item.fields, item.location)
        return True

    def list_image_references(self, fields: dict[str, str], location: str) -> list[str]:
        """Return the POSIX paths that the `image` templates produce for `fields`."""
        templates = [self.image] if isinstance(self.image, str) else self.image
        paths = (fill_template(template, fields, location) for template in templates)
        return [path.replace("\\", "/") for path in paths]

    def locate_image(
        self, source: SourceDirectory, label_path: Path, fields: dict[str, str]
    ) -> tuple[str, Path | None]:
        """Return the name and the file (None if missing) of the image `fields["image"]`."""
        references = self.list_image_references(fields, str(label_path))
        images = (source.find_image(reference, label_path) for reference in references)
        image = next(filter(None, images), None)
        return (source.get_relative_name(image) if image else references[0]), image

    def search_image(
        self, source: SourceDirectory, label_path: Path, fields: dict[str, str]
    ) -> tuple[str, Path | None]:
        """Like `locate_image`, but fall back to the only image with a matching path suffix.

        Annotation tools store paths and URLs that are valid only on the tool's server.
        """
        name, image = self.locate_image(source, label_path, fields)
        reference = fields["image"].replace("\\", "/")
        is_portable = not reference.startswith(("/", "../"))
        if image or (is_portable and source.has_parent_directory(reference, label_path)):
            return name, image
        split = parse_split_name(fields.get("split", ""))
        split = split or find_directory_split(source.get_relative_name(label_path))
        matches = self._get_image_index(source).find_matches(reference, split)
        if len(matches) != 1:
            return name, None
        return source.get_relative_name(matches[0]), matches[0]

    def record_other_format(self, source: SourceDirectory, path: Path) -> None:
        """Count a file that matches `files` but is not in this reader's format."""
        title = LABEL_FORMATS[self.format_name or ""].title
        source.log.record_issue(Note.FILE_OTHER_FORMAT.with_detail(title), path)

    def _get_image_index(self, source: SourceDirectory) -> ImageIndex:
        if self._image_index is None or self._image_index[0] is not source:
            # --images DIR sets the template to DIR/{image}.
            prefix = Path(str(self.image).partition("{")[0])
            directory = prefix if prefix.is_absolute() and prefix.is_dir() else None
            self._image_index = source, ImageIndex(source, directory)
        return self._image_index[1]


class PerImageReader(Reader):
    """The base of formats with one label file for each image.

    It applies the source's split lists, and yields the images that have no label file.
    """

    def get_unlabelled_policy(self) -> UnlabelledPolicy:
        """Return the meaning of an image that has no label file."""
        return self._context.unlabelled or "skip"

    def read_declared_splits(self, source: SourceDirectory) -> DeclaredSplits | None:
        """Return the splits that the source's config or list files declare, if any."""
        return None if source.label_file else find_declared_splits(source)

    @override
    def iter_items(self, source: SourceDirectory) -> Iterator[SourceItem]:
        declared_splits = self.read_declared_splits(source)
        for item in self._iter_labelled_and_unlabelled(source):
            _apply_declared_splits(item, declared_splits)
            yield item

    def _iter_labelled_and_unlabelled(self, source: SourceDirectory) -> Iterator[SourceItem]:
        labelled_names: dict[Path, set[str]] = defaultdict(set)
        for item in super().iter_items(source):
            if isinstance(item.image, Path):
                labelled_names[item.image.parent].add(item.image.name)
            yield item
        if source.label_file or self.get_unlabelled_policy() == "skip":
            return
        for directory, names in labelled_names.items():
            for name in filter(has_image_suffix, sorted({*source.list_names(directory)} - names)):
                image = directory / name
                item = SourceItem(source.get_relative_name(image), image, str(image))
                item.is_unlabelled = True
                if self.complete_fields(source, item):
                    yield item


def _apply_declared_splits(item: SourceItem, declared_splits: DeclaredSplits | None) -> None:
    if declared_splits and "split" not in item.fields:
        if split := declared_splits.get_split(item.name):
            item.fields["split"] = split
        else:
            item.is_unlisted = item.image is not None


def add_split_field(fields: dict[str, str], label_path: Path) -> dict[str, str]:
    """Return `fields` with the split that the label file's name contains, unless it has one."""
    split_word = find_split_word(label_path)
    return {"split": split_word} | fields if split_word else fields
