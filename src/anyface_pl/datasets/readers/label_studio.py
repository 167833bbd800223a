"""Label Studio's JSON and JSON-MIN exports."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.image_index import list_reference_spellings
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import has_image_suffix
from anyface_pl.datasets.readers.base import Reader, add_split_field
from anyface_pl.datasets.readers.shapes import (
    Shape,
    assemble_faces,
    compute_bounding_box,
    compute_rotated_box,
    make_keypoint,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.structured_files import (
    JsonObject,
    extract_scalar_fields,
    read_json,
    report_malformed_structure,
)
from anyface_pl.datasets.text_parsing import parse_float, parse_floats

_ATTRIBUTE_KEYS = ("choices", "number", "text", "rating")


class LabelStudioReader(Reader):
    """Reads rectangles, polygons, ellipses and keypoints. Choices, numbers and text are fields.

    Of a task's annotations, the ground truth is read, or else the most recent one. Predictions
    and drafts are not labels, and a task without a submitted annotation is excluded.
    """

    format_name: ClassVar[str | None] = "label_studio"
    has_split_lists: ClassVar[bool] = True
    files: str = "*.json"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        document = read_json(path)
        tasks = document if isinstance(document, list) else [document]
        if not any(_is_task(task) for task in tasks):
            self.record_other_format(source, path)
            return
        fields = add_split_field(fields, path)
        for task_number, task in enumerate(tasks, 1):
            with report_malformed_structure(f"{path}, task {task_number}", "Label Studio"):
                location = f"{path}, task {task.get('id', task_number)}"
                task_data, results = _extract_results(task, location, source)
                if results is None:
                    continue
                item_fields = fields | extract_scalar_fields(task_data)
                item_fields["image"] = _find_image_reference(task_data, location)
                name, image = self.search_image(source, path, item_fields)
                item = SourceItem(name, image, location, fields=item_fields)
                _add_results(item, results, source)
            source.log.record_issue(Note.BACKGROUND_EMPTY_LABELS, location, not len(item.faces))
            yield item


def _is_task(task: object) -> bool:
    return isinstance(task, dict) and bool({"data", "task", "annotation_id"} & task.keys())


def _extract_results(
    task: JsonObject, location: str, source: SourceDirectory
) -> tuple[JsonObject, list[JsonObject] | None]:
    """Return a task's data and results. The results are None if it has not been annotated."""
    if "result" in task:  # In a target storage, each annotation contains its task.
        task_data, annotations = task["task"]["data"], [task]
    elif "data" in task:
        task_data, annotations = (
            task["data"],
            task.get("annotations") or task.get("completions") or [],
        )
    else:
        results = _convert_minimal_task(task)
        return task, results if results or task.get("annotation_id") else None
    annotations = [entry for entry in annotations if not entry.get("was_cancelled")]
    if not annotations:
        return task_data, None
    source.log.record_issue(Note.ANNOTATION_SUPERSEDED, location, len(annotations) - 1)
    annotation = max(
        reversed(annotations),
        key=lambda entry: (bool(entry.get("ground_truth")), str(entry.get("updated_at") or "")),
    )
    return task_data, annotation["result"]


def _convert_minimal_task(task: JsonObject) -> list[JsonObject]:
    """Convert the regions of a JSON-MIN task, which are keyed by control name, to results."""
    return [
        {"value": value, **{key: value.get(key) for key in ("original_width", "original_height")}}
        for values in task.values()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict) and "original_width" in value
    ]


def _find_image_reference(task_data: JsonObject, location: str) -> str:
    """Return the image's path or URL. Its key in the task's data is chosen by the project."""
    references = [
        value
        for value in (task_data.get("image"), *task_data.values())
        if isinstance(value, str) and any(map(has_image_suffix, list_reference_spellings(value)))
    ]
    if not references:
        raise UserError(f"{location}: the task's data names no image file. Export it again.")
    return references[0]


def _add_results(item: SourceItem, results: list[JsonObject], source: SourceDirectory) -> None:
    """Set the faces and fields of `item`. The results that share an id describe one region."""
    shapes: dict[object, Shape] = {}
    for result_number, result in enumerate(results, 1):
        if "value" not in result:  # A relation between two regions.
            continue
        value, location = result["value"], f"{item.location}, result {result_number}"
        attribute = _read_attribute(result)
        if not {"x", "points", "rle"} & value.keys():
            item.fields |= attribute
            continue
        size = [result["original_width"], result["original_height"]]
        width, height = parse_floats(size, location)
        item.declared_size = width, height
        shape = _parse_shape(result, np.array([width, height]) / 100, location)
        first_shape = shapes.setdefault(result.get("id") or result_number, shape)
        first_shape.fields |= attribute
        if shape.label and not first_shape.label:
            first_shape.label, first_shape.keypoints = shape.label, shape.keypoints
        is_derived = first_shape is shape and (shape.is_polygon or bool(value.get("rotation")))
        source.log.record_issue(Note.BOX_FROM_POLYGON, location, is_derived)
    assemble_faces(item, list(shapes.values()))


def _read_attribute(result: JsonObject) -> dict[str, str]:
    for key in _ATTRIBUTE_KEYS:
        if (attribute_value := result["value"].get(key)) is not None:
            text = (
                " ".join(map(str, attribute_value))
                if isinstance(attribute_value, list)
                else str(attribute_value)
            )
            return {str(result.get("from_name", key)).lower(): text}
    return {}


def _parse_shape(result: JsonObject, pixels_per_percent: np.ndarray, location: str) -> Shape:
    value = result["value"]
    labels = [names[0] for key, names in value.items() if key.endswith("labels") and names]
    shape = Shape(location, str(labels[0]) if labels else "", group=str(result.get("id") or ""))

    def parse_pair(x_key: str, y_key: str) -> np.ndarray:
        return pixels_per_percent * parse_floats([value[x_key], value[y_key]], location)

    if "rle" in value:
        raise UserError(
            f"{location} is a brush mask, which is not supported. Draw a rectangle or a polygon."
        )
    if "points" in value:
        vertices = [parse_floats(point, location, 2) for point in value["points"]]
        shape.box, shape.is_polygon = compute_bounding_box(vertices * pixels_per_percent), True
        return shape
    origin = parse_pair("x", "y")
    degrees = parse_float(value.get("rotation") or 0, location)
    # A keypoint has a `width`, its radius on screen, but neither a height nor a rotation.
    if "radiusX" in value:
        radii = parse_pair("radiusX", "radiusY")
        shape.box = compute_rotated_box([origin - radii, origin + radii], degrees, is_ellipse=True)
    elif {"height", "rotation", "rectanglelabels"} & value.keys():
        corners = [origin, origin + parse_pair("width", "height")]
        shape.box = compute_rotated_box(corners, degrees, about_corner=True)
    else:
        return make_keypoint(location, shape.label, origin, str(result.get("parentID") or ""))
    return shape
