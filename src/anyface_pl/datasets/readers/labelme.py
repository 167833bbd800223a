"""LabelMe JSON: one file for each image. AnyLabeling and X-AnyLabeling write it too."""

import base64
import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.base import PerImageReader
from anyface_pl.datasets.readers.shapes import (
    Shape,
    assemble_faces,
    compute_bounding_box,
    make_keypoint,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import Keypoints, SourceItem
from anyface_pl.datasets.structured_files import (
    JsonObject,
    extract_scalar_fields,
    read_json,
    report_malformed_structure,
)
from anyface_pl.datasets.text_parsing import parse_floats

_BOX_TYPES = ("rectangle", "mask")
_POLYGON_TYPES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_LINE_TYPES = ("line", "linestrip")


class LabelMeReader(PerImageReader):
    """Reads rectangles, polygons, circles, masks and points. Flags and attributes are fields."""

    format_name: ClassVar[str | None] = "labelme"
    files: str = "*.json"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        document = read_json(path)
        if not isinstance(document, dict) or not {"shapes", "imagePath"} & document.keys():
            self.record_other_format(source, path)
            return
        with report_malformed_structure(path, "LabelMe"):
            item = self._make_item(source, path, fields, document)
            shapes = (
                _parse_shape(entry, f"{path}, shape {number}", source)
                for number, entry in enumerate(document["shapes"], 1)
            )
            assemble_faces(item, [shape for shape in shapes if shape])
        item.has_empty_label_file = not len(item.faces)
        yield item

    def _make_item(
        self, source: SourceDirectory, path: Path, fields: dict[str, str], document: JsonObject
    ) -> SourceItem:
        # imagePath becomes stale when the two files are renamed together, so try the stem first.
        name, image_path = self.locate_image(source, path, fields | {"image": path.stem})
        if image_path is None and document.get("imagePath"):
            stored_fields = fields | {"image": document["imagePath"]}
            name, image_path = self.search_image(source, path, stored_fields)
        item = SourceItem(name, image_path, str(path))
        if image_path is None and document.get("imageData"):
            item.image = base64.b64decode(document["imageData"])
            suffix = Path(document.get("imagePath") or "").suffix
            item.name = source.get_relative_name(path.with_suffix(suffix))
        item.fields = extract_scalar_fields(document.get("flags"))
        if document.get("imageWidth") and document.get("imageHeight"):
            size = [document["imageWidth"], document["imageHeight"]]
            width, height = parse_floats(size, item.location)
            item.declared_size = width, height
        return item


def _parse_shape(entry: JsonObject, location: str, source: SourceDirectory) -> Shape | None:
    shape_type = str(entry.get("shape_type") or "polygon").strip().lower()
    if shape_type in _LINE_TYPES:
        source.log.record_issue(Note.SHAPE_SKIPPED.with_detail(shape_type), location)
        return None
    points = np.array([parse_floats(point, location, 2) for point in entry["points"]])
    label = str(entry["label"])
    group = "" if entry.get("group_id") is None else str(entry["group_id"])
    if shape_type == "point":
        return make_keypoint(location, label, points, group)
    fields = extract_scalar_fields(entry.get("flags"))
    fields |= extract_scalar_fields(entry.get("attributes"))
    shape = Shape(location, label, group=group, fields=fields)
    if shape_type == "points":
        shape.keypoints = Keypoints(points.astype(np.float32))
    elif shape_type == "circle":
        center, radius = points[0], math.dist(*points)
        shape.box = np.concatenate([center - radius, center + radius])
    elif shape_type in (*_BOX_TYPES, *_POLYGON_TYPES):
        shape.box = compute_bounding_box(points)
        shape.is_polygon = shape_type in ("polygon", "mask")
        source.log.record_issue(Note.BOX_FROM_POLYGON, location, shape_type != "rectangle")
    else:
        raise UserError(
            f"{location}: shape_type {shape_type!r} is not supported. "
            "Use a rectangle, polygon, circle or point."
        )
    return shape
