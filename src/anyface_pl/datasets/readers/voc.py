"""Pascal VOC: one XML file for each image."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override
from xml.etree.ElementTree import Element

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.base import PerImageReader
from anyface_pl.datasets.readers.shapes import compute_bounding_box, compute_rotated_box
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.structured_files import read_xml
from anyface_pl.datasets.text_parsing import parse_float, parse_floats


class VocReader(PerImageReader):
    """Reads boxes, and the polygons of LabelMe's XML. A `difficult` object is an ignored box.

    An object's `name` is its field "class"; its other elements and attributes are fields too.
    """

    format_name: ClassVar[str | None] = "voc"
    files: str = "*.xml"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        root = read_xml(path)
        if root.tag != "annotation":
            self.record_other_format(source, path)
            return
        # <filename> becomes stale when the two files are renamed together, so try the stem first.
        name, image = self.locate_image(source, path, fields | {"image": path.stem})
        if image is None and (filename := root.findtext("filename", "").strip()):
            name, image = self.search_image(source, path, fields | {"image": filename})
        item = SourceItem(name, image, str(path))
        boxes = []
        for number, element in enumerate(root.findall("object"), 1):
            location = f"{path}, object {number}"
            row_fields = _read_object_fields(element)
            if row_fields.get("deleted") != "1":
                boxes.append(_parse_region(element, row_fields, location))
                item.face_rows.append((location, row_fields))
        ignore = [row.get("difficult", "").lower() in ("1", "true") for _, row in item.face_rows]
        source.log.record_issue(Note.BOX_DIFFICULT, path, sum(ignore))
        item.has_empty_label_file = not boxes
        item.faces = Faces.from_arrays(boxes, ignore=ignore)
        if root.findtext("size/width", "").strip() not in ("", "0"):
            width, height = parse_child_numbers(root.find("size"), ("width", "height"), str(path))
            item.declared_size = width, height
        yield item


def parse_child_numbers(
    parent: Element | None, tags: tuple[str, ...], location: str
) -> list[float]:
    """Return the numbers in the children of `parent` that have these tags, in that order."""
    texts = {} if parent is None else {child.tag: child.text or "" for child in parent}
    try:
        return parse_floats([texts[tag] for tag in tags], location)
    except KeyError as error:
        raise UserError(f"{location} has no <{error.args[0]}> element. Add it.") from None


def parse_bndbox(element: Element, location: str) -> list[float]:
    """Return x1, y1, x2, y2 of an <object> element."""
    return parse_child_numbers(element.find("bndbox"), ("xmin", "ymin", "xmax", "ymax"), location)


def _read_object_fields(element: Element) -> dict[str, str]:
    fields = {child.tag.lower(): (child.text or "").strip() for child in element}
    for attribute in element.findall("attributes/attribute"):  # As CVAT writes them.
        fields[attribute.findtext("name", "").lower()] = attribute.findtext("value", "").strip()
    return fields | {"class": fields.get("name", "")}


def _parse_region(element: Element, fields: dict[str, str], location: str) -> list[float]:
    if element.find("bndbox") is None and (points := element.findall("polygon/pt")):
        vertices = [parse_child_numbers(point, ("x", "y"), location) for point in points]
        return compute_bounding_box(vertices).tolist()
    box = parse_bndbox(element, location)
    if "attributes" in fields and fields.get("rotation"):  # CVAT stores the unrotated box.
        return compute_rotated_box(box, parse_float(fields["rotation"], location)).tolist()
    return box
