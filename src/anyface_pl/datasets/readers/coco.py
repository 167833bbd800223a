"""COCO JSON, as COCO, CVAT, Label Studio and Roboflow write it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.base import Reader, add_split_field
from anyface_pl.datasets.readers.shapes import compute_bounding_box, compute_rotated_box
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, Keypoints, SourceItem
from anyface_pl.datasets.structured_files import (
    JsonObject,
    extract_scalar_fields,
    read_json,
    report_malformed_structure,
)
from anyface_pl.datasets.text_parsing import parse_float, parse_floats


class CocoReader(Reader):
    """Reads boxes, segmentations and keypoints. A crowd annotation is an ignored box.

    The scalar values of an image, of an annotation and of its `attributes` are fields.
    """

    format_name: ClassVar[str | None] = "coco"
    has_split_lists: ClassVar[bool] = True
    files: str = "*.json"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        document = read_json(path)
        if not isinstance(document, dict) or not {"images", "annotations"} & document.keys():
            self.record_other_format(source, path)
            return
        with report_malformed_structure(path, "COCO"):
            annotations = document.get("annotations")
            # COCO publishes its test images without annotations, and captions in the same format.
            if annotations is None or (annotations and "caption" in annotations[0]):
                source.log.record_issue(Note.FILE_WITHOUT_ANNOTATIONS, path)
                return
            images = {_parse_id(image["id"]): image for image in document["images"]}
            if len(images) != len(document["images"]):
                raise UserError(f"{path}: two images have the same id. Make the ids unique.")
            categories = {_parse_id(entry["id"]): entry for entry in document.get("categories", [])}
            annotations_by_image = defaultdict(list)
            for annotation in annotations:
                if (image_id := _parse_id(annotation["image_id"])) not in images:
                    raise UserError(
                        f"{path} has an annotation with image_id {image_id!r}, but no such image. "
                        "Export it again."
                    )
                annotations_by_image[image_id].append(annotation)
            fields = add_split_field(fields, path)
            for image_id, image in images.items():
                item = self._make_item(source, path, fields, image)
                _add_faces(item, annotations_by_image[image_id], categories, source)
                yield item

    def _make_item(
        self, source: SourceDirectory, path: Path, fields: dict[str, str], image: JsonObject
    ) -> SourceItem:
        fields = fields | extract_scalar_fields(image)
        name, image_path = self.search_image(source, path, fields | {"image": image["file_name"]})
        location = f"{path}, image {image['id']}"
        item = SourceItem(name, image_path, location, fields=fields)
        item.source_id = _parse_id(image["id"])
        if image.get("width") and image.get("height"):
            width, height = parse_floats([image["width"], image["height"]], location)
            item.declared_size = width, height
        return item


def _add_faces(
    item: SourceItem,
    annotations: list[JsonObject],
    categories: dict[int | str, JsonObject],
    source: SourceDirectory,
) -> None:
    boxes, ignore = [], []
    for annotation in annotations:
        location = f"{item.location}, annotation {annotation.get('id')}"
        category_id = _parse_id(annotation.get("category_id", ""))
        category = categories.get(category_id, {})
        attributes = extract_scalar_fields(annotation.get("attributes"))
        class_fields = {"class": str(category.get("name", category_id))}
        class_fields["class_id"] = str(category_id)
        boxes.append(_parse_box(annotation, attributes, location))
        ignore.append(_is_crowd(annotation, attributes, location))
        item.keypoints.append(_parse_keypoints(annotation, category, location))
        row_fields = extract_scalar_fields(annotation) | attributes | class_fields
        item.face_rows.append((location, row_fields))
    source.log.record_issue(Note.BOX_CROWD, item.location, sum(ignore))
    item.faces = Faces.from_arrays(boxes, ignore=ignore)
    item.is_unlabelled = not annotations


def _parse_id(value: object) -> int | str:
    integer_match = re.fullmatch(r"(0|[1-9]\d{0,17})(\.0)?", str(value))
    return int(integer_match[1]) if integer_match else str(value)


def _parse_box(annotation: JsonObject, attributes: dict[str, str], location: str) -> np.ndarray:
    if annotation.get("bbox"):
        x, y, width, height = parse_floats(annotation["bbox"], location, 4)
        # CVAT stores a rotated box as the unrotated box and an attribute.
        degrees = 0.0
        if "occluded" in attributes and "rotation" in attributes:
            degrees = parse_float(attributes["rotation"], location)
        return compute_rotated_box([x, y, x + width, y + height], degrees)
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        from pycocotools import mask  # Slow to import, and rarely needed.

        if isinstance(segmentation["counts"], list):
            segmentation = mask.frPyObjects(segmentation, *segmentation["size"])
        x, y, width, height = mask.toBbox(segmentation)
        return np.array([x, y, x + width, y + height])
    if segmentation:
        coordinates = [value for polygon in segmentation for value in polygon]
        return compute_bounding_box(parse_floats(coordinates, location))
    return np.array(MISSING_BOX)


def _is_crowd(annotation: JsonObject, attributes: dict[str, str], location: str) -> bool:
    # CVAT, which writes the attribute `occluded`, sets iscrowd on every single-object mask.
    is_cvat_mask = "occluded" in attributes and isinstance(annotation.get("segmentation"), dict)
    flag_names = ["ignore"] if is_cvat_mask else ["ignore", "iscrowd"]
    return any(parse_float(annotation.get(name) or 0, location) for name in flag_names)


def _parse_keypoints(
    annotation: JsonObject, category: JsonObject, location: str
) -> Keypoints | None:
    if not (values := annotation.get("keypoints")):
        return None
    names = tuple(map(str, category.get("keypoints") or ()))
    if len(values) % 3 or (names and len(values) != 3 * len(names)):
        expected_count = f"{3 * len(names)}" if names else "a multiple of 3"
        raise UserError(
            f"{location}: keypoints has {len(values)} values, expected {expected_count} (x, y "
            "and visibility for each keypoint). Correct the annotation."
        )
    table = np.array(parse_floats(values, location), np.float32).reshape(-1, 3)
    return Keypoints(np.where(table[:, 2:] > 0, table[:, :2], np.nan), names)
