"""Assembly of faces from the individual shapes that annotation tools export."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.source_item import MISSING_BOX, Keypoints, SourceItem


@dataclass
class Shape:
    """A region (with a `box`) or keypoints (with `keypoints`) in one image.

    Attributes:
        location: The file and element to cite in a message.
        label: The class of a region or skeleton, or the name of a single keypoint.
        box: x1, y1, x2, y2 in pixels.
        keypoints: One keypoint, or all the keypoints of a skeleton.
        group: Shapes with the same non-empty group belong to one object.
        fields: The shape's attributes.
        is_polygon: The region is a polygon or mask, so it may be one of an object's parts.
    """

    location: str
    label: str
    box: np.ndarray | None = None
    keypoints: Keypoints | None = None
    group: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    is_polygon: bool = False


def compute_bounding_box(vertices: ArrayLike) -> np.ndarray:
    """Return the (4,) x1, y1, x2, y2 box around vertices given as (K, 2) or `x y x y ...`."""
    points = np.asarray(vertices, float).reshape(-1, 2)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def compute_rotated_box(
    box: ArrayLike, degrees: float, *, about_corner: bool = False, is_ellipse: bool = False
) -> np.ndarray:
    """Return the (4,) axis-aligned box around a rotated rectangle or ellipse.

    Args:
        box: x1, y1, x2, y2 of the shape before rotation, in pixels.
        degrees: The clockwise rotation.
        about_corner: The pivot is (x1, y1) instead of the center.
        is_ellipse: The shape is the ellipse inscribed in `box`.
    """
    corners = np.asarray(box, float).reshape(2, 2)
    if not degrees:
        return corners.ravel()
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation = np.array([[cosine, -sine], [sine, cosine]])
    half_size = (corners[1] - corners[0]) / 2
    center = corners[0] + (rotation @ half_size if about_corner else half_size)
    half_extent = np.linalg.norm(rotation * half_size, 2 if is_ellipse else 1, axis=1)
    return np.concatenate([center - half_extent, center + half_extent])


def make_keypoint(location: str, name: str, point: ArrayLike, group: str = "") -> Shape:
    """Return the shape of a single keypoint at `point`, x and y in pixels."""
    points = np.asarray(point, np.float32).reshape(1, 2)
    return Shape(
        location, name, keypoints=Keypoints(points, (name,), is_ordered=False), group=group
    )


def assemble_faces(item: SourceItem, shapes: list[Shape]) -> None:
    """Set the faces of `item` from an image's shapes.

    Each region is one object, except that polygons with the same group and label are merged.
    Keypoints belong to the region of their group, or else to the nearest region that contains
    them, or else to the nearest region. Keypoints without any region form faces without a box.
    """
    objects = _merge_polygons([shape for shape in shapes if shape.box is not None])
    regions = list(objects)
    keypoint_shapes: dict[int, list[Shape]] = defaultdict(list)
    for shape in shapes:
        if shape.keypoints is None or np.isnan(shape.keypoints.points).all():
            continue
        if regions:
            index = _find_region_index(shape, regions)
        else:
            index = _find_or_add_boxless_object(shape, objects)
        keypoint_shapes[index].append(shape)
    item.faces = Faces.from_arrays(
        np.array([MISSING_BOX if shape.box is None else shape.box for shape in objects])
    )
    for index, shape in enumerate(objects):
        members = keypoint_shapes[index]
        fields = {name: value for member in members for name, value in member.fields.items()}
        item.face_rows.append((shape.location, fields | shape.fields | {"class": shape.label}))
        item.keypoints.append(_concatenate_keypoints(members) if members else None)


def _merge_polygons(regions: list[Shape]) -> list[Shape]:
    objects: dict[object, Shape] = {}
    for index, region in enumerate(regions):
        key = (region.group, region.label) if region.group and region.is_polygon else index
        first_part = objects.setdefault(key, region)
        if first_part is not region:
            first_part.box = compute_bounding_box(np.array([first_part.box, region.box]))
    return list(objects.values())


def _find_region_index(shape: Shape, regions: list[Shape]) -> int:
    assert shape.keypoints is not None
    center = np.nanmean(shape.keypoints.points, axis=0)
    boxes = np.array([region.box for region in regions])
    is_other_group = [not shape.group or region.group != shape.group for region in regions]
    is_outside = ((center < boxes[:, :2]) | (center > boxes[:, 2:])).any(axis=1)
    distances = np.linalg.norm((boxes[:, :2] + boxes[:, 2:]) / 2 - center, axis=1)
    return int(np.lexsort((distances, is_outside, is_other_group))[0])


def _find_or_add_boxless_object(shape: Shape, objects: list[Shape]) -> int:
    assert shape.keypoints is not None
    is_skeleton = shape.keypoints.is_ordered
    for index, candidate in enumerate(objects):
        if not is_skeleton and candidate.group == shape.group:
            return index
    objects.append(Shape(shape.location, shape.label if is_skeleton else "", group=shape.group))
    return len(objects) - 1


def _concatenate_keypoints(shapes: list[Shape]) -> Keypoints:
    members = [shape.keypoints for shape in shapes if shape.keypoints is not None]
    if len(members) == 1:
        return members[0]
    names = tuple(shape.label for shape in shapes)
    is_unnamed = len(set(names)) == 1
    if any(member.is_ordered for member in members):
        raise UserError(
            f"{shapes[-1].location}: one box would get several sets of keypoints. Draw a box for "
            "each face, and group it with its keypoints in the annotation tool."
        )
    points = np.concatenate([member.points for member in members])
    # Points that all have the same label are identified by the order in which they were drawn.
    return Keypoints(points) if is_unnamed else Keypoints(points, names, is_ordered=False)
