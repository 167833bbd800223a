"""CVAT's own XML format, for images and for video."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override
from xml.etree.ElementTree import Element

import numpy as np

from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import parse_split_name
from anyface_pl.datasets.readers.base import Reader, add_split_field
from anyface_pl.datasets.readers.shapes import (
    Shape,
    assemble_faces,
    compute_bounding_box,
    compute_rotated_box,
    make_keypoint,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import Keypoints, SourceItem
from anyface_pl.datasets.structured_files import read_xml, report_malformed_structure
from anyface_pl.datasets.text_parsing import parse_float, parse_floats


class CvatReader(Reader):
    """Reads boxes, polygons, ellipses, masks, points and skeletons. Attributes are fields.

    The `subset` of an image determines its split. The frames of a video are read from the images
    that CVAT exports with it.
    """

    format_name: ClassVar[str | None] = "cvat"
    has_split_lists: ClassVar[bool] = True
    files: str = "*.xml"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        root = read_xml(path)
        if root.tag != "annotations":
            self.record_other_format(source, path)
            return
        fields = add_split_field(fields, path)
        with report_malformed_structure(path, "CVAT"):
            for image in root.findall("image") or _convert_tracks_to_images(root):
                subset = image.get("subset") or root.findtext("meta/*/subset", "").strip()
                item = self._make_item(source, path, fields, image, subset)
                for tag in image.findall("tag"):
                    item.fields |= _read_attributes(tag)
                shapes = (
                    _parse_shape(element, f"{item.location}, shape {number}", source)
                    for number, element in enumerate(image, 1)
                    if element.tag != "tag" and element.get("outside") != "1"
                )
                assemble_faces(item, [shape for shape in shapes if shape])
                item.is_unlabelled = not len(item.faces)
                yield item

    def _make_item(
        self,
        source: SourceDirectory,
        path: Path,
        fields: dict[str, str],
        image: Element,
        subset: str,
    ) -> SourceItem:
        reference = image.attrib["name"]
        if parse_split_name(subset):
            fields = fields | {"split": subset}
        # A project export has a directory for each subset, and a task export has none.
        name, image_path = self.locate_image(
            source, path, fields | {"image": f"./{subset}/{reference}"}
        )
        if image_path is None:
            name, image_path = self.search_image(source, path, fields | {"image": reference})
        item = SourceItem(name, image_path, f"{path}, image {reference}", fields=dict(fields))
        if image.get("width") and image.get("height"):
            width, height = _parse_numbers(image, ("width", "height"), item.location)
            item.declared_size = width, height
        return item


def _convert_tracks_to_images(root: Element) -> list[Element]:
    """Return an <image> element for each video frame on which a track is visible."""
    shapes_by_frame: dict[tuple[str, int], list[Element]] = defaultdict(list)
    for track in root.findall("track"):
        for element in track.findall("*[@frame]"):
            if element.get("outside") != "1":
                element.set("label", track.attrib["label"])
                element.set("group_id", track.get("group_id", ""))
                frame_index = int(element.attrib["frame"])
                shapes_by_frame[track.get("subset", ""), frame_index].append(element)
    images = []
    for (subset, frame_index), elements in sorted(shapes_by_frame.items()):
        images.append(Element("image", name=f"frame_{frame_index:06d}", subset=subset))
        images[-1].extend(elements)
    return images


def _parse_shape(element: Element, location: str, source: SourceDirectory) -> Shape | None:
    group = element.get("group_id", "").strip()
    label = element.attrib["label"]
    shape = Shape(location, label, group="" if group == "0" else group)
    shape.fields = _read_attributes(element)
    degrees = parse_float(element.get("rotation") or 0, location)
    match element.tag:
        case "box":
            box = _parse_numbers(element, ("xtl", "ytl", "xbr", "ybr"), location)
            shape.box = compute_rotated_box(box, degrees)
        case "ellipse":
            x, y, radius_x, radius_y = _parse_numbers(element, ("cx", "cy", "rx", "ry"), location)
            box = [x - radius_x, y - radius_y, x + radius_x, y + radius_y]
            shape.box = compute_rotated_box(box, degrees, is_ellipse=True)
        case "polygon":
            shape.box, shape.is_polygon = (
                compute_bounding_box(_parse_points(element, location)),
                True,
            )
        case "mask":
            x, y, width, height = _parse_numbers(
                element, ("left", "top", "width", "height"), location
            )
            shape.box, shape.is_polygon = np.array([x, y, x + width, y + height]), True
        case "points":
            points = _parse_points(element, location)
            if len(points) == 1:
                return make_keypoint(location, label, points, shape.group)
            shape.keypoints = Keypoints(points)
        case "skeleton":
            shape.keypoints = _parse_skeleton(element, location)
        case _:
            source.log.record_issue(Note.SHAPE_SKIPPED.with_detail(element.tag), location)
            return None
    is_derived = shape.box is not None and (element.tag != "box" or degrees != 0)
    source.log.record_issue(Note.BOX_FROM_POLYGON, location, is_derived)
    return shape


def _parse_skeleton(element: Element, location: str) -> Keypoints:
    nodes = element.findall("points")
    points = np.full((len(nodes), 2), np.nan, np.float32)
    for index, node in enumerate(nodes):
        if node.get("outside") != "1":
            points[index] = _parse_points(node, location)[0]
    return Keypoints(points, tuple(node.attrib["label"] for node in nodes))


def _parse_points(element: Element, location: str) -> np.ndarray:
    """Parse the attribute `points="x,y;x,y"` into (K, 2)."""
    pairs = element.attrib["points"].strip("; ").split(";")
    return np.array([parse_floats(pair.split(","), location, 2) for pair in pairs], np.float32)


def _parse_numbers(element: Element, names: tuple[str, ...], location: str) -> list[float]:
    return parse_floats([element.attrib[name] for name in names], location)


def _read_attributes(element: Element) -> dict[str, str]:
    """Return the <attribute> children as fields. CVAT writes an unset choice as __undefined__."""
    return {
        child.attrib["name"].lower(): (child.text or "").replace("__undefined__", "").strip()
        for child in element.findall("attribute")
    }
