"""Images without label files. Their labels, if any, are in their paths."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import override

import numpy as np

from anyface_pl.core.faces import Faces
from anyface_pl.datasets.path_patterns import has_image_suffix
from anyface_pl.datasets.readers.base import Reader, RecipeContext
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, SourceItem
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, parse_floats

_COORDINATE_COUNT = 2 * 68


class ImageReader(Reader):
    """Reads the images that `files` matches.

    Attributes:
        one_face: Each image shows one face, which its fields describe. Crops imply this, and so
            does a pattern that captures an attribute.
        point_lists: A path pattern for files whose lines contain an image name and 68 x y pairs.
    """

    files: str = "*"
    one_face: bool = False
    point_lists: str | None = None

    @override
    def set_context(self, context: RecipeContext) -> None:
        super().set_context(context)
        captured_fields = re.findall(r"\{(\w+)", f"{self.files} {self.pattern}".lower())
        captures_attribute = not context.attribute_fields.isdisjoint(captured_fields)
        self.one_face |= context.has_crops or captures_attribute

    @override
    def iter_items(self, source: SourceDirectory) -> Iterator[SourceItem]:
        landmarks_by_stem = {}
        for path, _ in source.find_files(self.point_lists) if self.point_lists else ():
            for location, line in iter_nonblank_lines(path):
                name, *cells = line.rsplit(maxsplit=_COORDINATE_COUNT)  # A name may have spaces.
                coordinates = parse_floats(cells, location, _COORDINATE_COUNT)
                landmarks_by_stem[_get_stem(name)] = np.array(coordinates, np.float32)
        for item in super().iter_items(source):
            if (landmarks := landmarks_by_stem.get(_get_stem(item.name))) is not None:
                item.faces = Faces.from_arrays([MISSING_BOX], landmarks=landmarks)
            yield item

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        if has_image_suffix(path):
            faces = Faces.from_arrays([MISSING_BOX] if self.one_face else [])
            yield SourceItem(source.get_relative_name(path), path, str(path), faces)


def _get_stem(name: str) -> str:
    """Return the lowercase file name up to its first dot."""
    return name.rpartition("/")[2].partition(".")[0].strip().lower()
