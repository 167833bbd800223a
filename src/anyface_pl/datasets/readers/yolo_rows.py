"""The values in a row of a YOLO label file: keypoints, polygons and AnyFace++'s columns."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import cv2
import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import DOMAINS
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.shapes import compute_bounding_box
from anyface_pl.datasets.readers.yolo_config import YoloConfig
from anyface_pl.datasets.source_item import Keypoints
from anyface_pl.datasets.text_parsing import MISSING_VALUES, parse_float, parse_floats
from anyface_pl.shards.preparation_log import PreparationLog

type RowLayout = Literal["pose", "polygon", "unknown"]

ANYFACE_COLUMN_COUNT = 18
MAX_NORMALIZED_COORDINATE = 2.0
"""A larger value is interpreted as pixels. A keypoint's visibility flag reaches this value."""

_MAX_BOX_COORDINATE = 1.5
_MIN_POLYGON_SOLIDITY = 0.8
# AnyFace++'s codes. An empty string is a missing label, and None is its class "unsure".
_GENDERS = {0: "female", 1: "male", -1: "", 2: None}
_EMOTION_NAMES = ["angry", "happy", "fear", "sad", "surprise", "disgust", "neutral"]
_EMOTIONS = {**dict(enumerate(_EMOTION_NAMES)), -1: "", 7: None, -2: None}


def split_row(line: str, location: str) -> tuple[str, list[float]]:
    """Return a row's class id and its other values."""
    class_text, *cells = line.split()
    is_classless = class_text.lower() in MISSING_VALUES
    class_number = 0 if is_classless else parse_float(class_text, location)
    values = parse_floats(cells, location)
    is_box = len(values) >= 4 and max(values[:4]) <= _MAX_BOX_COORDINATE
    if not is_box or class_number < 0 or class_number % 1:
        raise UserError(
            f"{location}: expected `class cx cy w h`, with the box in fractions of the image "
            "size. Correct that line."
        )
    return "none" if is_classless else f"{class_number:.0f}", values


def parse_polygon(values: list[float], location: str) -> list[float]:
    """Return the normalized xyxy box around a row's vertices, which a track id may follow."""
    has_track_id = len(values) % 2 and values[-1].is_integer()
    coordinates = values[:-1] if has_track_id else values
    if len(coordinates) % 2 or max(coordinates) > _MAX_BOX_COORDINATE:
        raise UserError(
            f"{location}: expected a polygon, `class x1 y1 x2 y2 ...` in fractions of the image "
            "size, as in the other rows. Correct that line."
        )
    return compute_bounding_box(coordinates).tolist()


def parse_declared_keypoints(
    values: list[float],
    fields: dict[str, str],
    location: str,
    config: YoloConfig,
    log: PreparationLog,
) -> Keypoints:
    """Parse the values after a box according to the config's `kpt_shape` and `kpt_names`.

    Args:
        values: The values after the box, which a track id may follow.
        fields: The row's "class_id" and "class", which select the keypoint names.
        location: The file and line.
        config: The dataset's config.
        log: Counts the dropped keypoints.
    """
    assert config.keypoint_shape is not None
    keypoint_count, values_per_keypoint = config.keypoint_shape
    value_count = keypoint_count * values_per_keypoint
    has_track_id = len(values) == value_count + 1 and values[-1].is_integer()
    if len(values) != value_count and not has_track_id:
        raise UserError(
            f"{location} has {len(values)} values after the box, but kpt_shape in {config.path} "
            f"requires {value_count}. Correct the row or kpt_shape."
        )
    points = parse_keypoints(values[:value_count], values_per_keypoint, location, log)
    keys = (fields["class_id"], fields["class"], "")
    names = next((config.keypoint_names[key] for key in keys if key in config.keypoint_names), ())
    # With several skeletons, the shorter ones are padded with missing keypoints.
    return Keypoints(points[: len(names) or None], names[:keypoint_count], config.flip_order)


def infer_row_layout(rows: Iterable[list[float]], landmark_count: int) -> RowLayout:
    """Infer whether a dataset's long rows are boxes with keypoints or polygons.

    Both are `class` followed by coordinates, so without `kpt_shape` only their geometry differs.

    Args:
        rows: A sample of rows of more than five values, without their class.
        landmark_count: The size of the recipe's landmark scheme, or 0.
    """
    votes, row_lengths = Counter[RowLayout](), set()
    for values in rows:
        votes[_classify_row(np.array(values, np.float32), landmark_count)] += 1
        row_lengths.add(len(values))
    if votes["pose"] > votes.total() / 2:
        return "pose"
    if votes["polygon"] > votes.total() / 2 or (len(row_lengths) > 1 and not votes["pose"]):
        return "polygon"
    return "polygon" if len(row_lengths) > 2 else "unknown"


def _classify_row(values: np.ndarray, landmark_count: int) -> RowLayout:
    if len(values) % 2 or _has_visibility_flags(values[4:]):
        return "pose"
    vertices = values.reshape(-1, 2)
    center, size, points = vertices[0], vertices[1], vertices[2:]
    is_missing = (points <= 0).all(axis=1)
    if is_missing.sum() >= 2:
        return "pose"
    is_inside_box = (np.abs(points - center) <= 0.625 * size).all(axis=1) | is_missing
    if len(points) == landmark_count < 3 and is_inside_box.all():
        return "pose"
    # A polygon nearly fills its convex hull, unlike a box and keypoints read as vertices.
    hull_area = cv2.contourArea(cv2.convexHull(vertices))
    if len(vertices) <= 4 or cv2.contourArea(vertices) >= _MIN_POLYGON_SOLIDITY * hull_area:
        return "polygon"
    return "pose" if is_inside_box.mean() >= 0.75 else "unknown"


def _has_visibility_flags(values: np.ndarray) -> bool:
    return len(values) % 3 == 0 and bool(np.isin(values[2::3], (-1, 0, 1, 2)).all())


def infer_values_per_keypoint(values: list[float], landmark_count: int) -> int:
    """Return 3 if `values` are `x y visibility` triples, and 2 if they are `x y` pairs."""
    if landmark_count and len(values) in (2 * landmark_count, 3 * landmark_count):
        return len(values) // landmark_count
    return 3 if len(values) % 2 or _has_visibility_flags(np.array(values)) else 2


def parse_keypoints(
    values: list[float], values_per_keypoint: int, location: str, log: PreparationLog
) -> np.ndarray:
    """Convert the values after a box to (K, 2) normalized keypoints, with NaN where missing."""
    if len(values) % values_per_keypoint or max(values) > MAX_NORMALIZED_COORDINATE:
        raise UserError(
            f"{location}: the values after the box must be keypoints, as fractions of the "
            "image size. Remove scores and other columns."
        )
    table = np.array(values, np.float32).reshape(-1, values_per_keypoint)
    points = table[:, :2]
    # Converters write a missing point as -1, as -1 / width (even -0.000), as 0 0, or as invisible.
    is_missing = table[:, 2] <= 0 if values_per_keypoint == 3 else (points == 0).all(axis=1)
    is_negative = np.signbit(points)
    has_one_negative = ~is_missing & (is_negative[:, 0] != is_negative[:, 1])
    log.record_issue(Note.LANDMARK_NEGATIVE, location, int(has_one_negative.sum()))
    points[is_missing | is_negative.any(axis=1)] = np.nan
    return points


def parse_anyface_fields(
    class_id: str, values: list[float], location: str, log: PreparationLog
) -> dict[str, str]:
    """Return the domain and attributes of a row in AnyFace++'s format.

    Args:
        class_id: The first column, which is the domain's index.
        values: The last three columns: gender, age and emotion.
        location: The file and line.
        log: Counts the dropped labels.
    """
    gender, age, emotion = values
    if class_id not in ("0", "1", "2") or gender not in _GENDERS or emotion not in _EMOTIONS:
        raise UserError(
            f"{location} has 18 columns, but not AnyFace++'s type (0 to 2), gender (0 to 2) and "
            "emotion (0 to 7). Correct that line."
        )
    fields = {"domain": DOMAINS[int(class_id)]}
    if class_id != "0":  # Animals and cartoons have placeholders: age 101 and "unsure".
        return fields
    for name, value in (("gender", _GENDERS[int(gender)]), ("emotion", _EMOTIONS[int(emotion)])):
        log.record_issue(Note.ATTRIBUTE_UNCERTAIN.with_detail(name), location, value is None)
        fields[name] = value or ""
    is_fractional_age = 0 < age < 1
    log.record_issue(Note.FRACTIONAL_AGE, location, is_fractional_age)
    return fields | {"age": "" if age == -1 or is_fractional_age else f"{age:g}"}
