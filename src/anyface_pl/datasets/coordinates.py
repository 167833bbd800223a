"""Conversion of a source's coordinates to validated pixels of the EXIF-transposed image."""

from dataclasses import replace

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import LandmarkScheme
from anyface_pl.datasets.image_validation import ImageInfo
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.recipe import Recipe
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.shards.preparation_log import PreparationLog

# For each EXIF orientation, the affine map from raw to displayed normalized coordinates.
_EXIF_TRANSFORMS = {
    2: [[-1, 0, 1], [0, 1, 0]],
    3: [[-1, 0, 1], [0, -1, 1]],
    4: [[1, 0, 0], [0, -1, 1]],
    5: [[0, 1, 0], [1, 0, 0]],
    6: [[0, -1, 1], [1, 0, 0]],
    7: [[0, -1, 1], [-1, 0, 1]],
    8: [[0, 1, 0], [-1, 0, 1]],
}


def convert_to_pixel_coordinates(
    faces: Faces,
    item: SourceItem,
    image_info: ImageInfo,
    scheme: LandmarkScheme | None,
    recipe: Recipe,
    log: PreparationLog,
) -> Faces:
    """Convert boxes and landmarks to pixels of the displayed image, and validate them.

    Args:
        faces: Faces in the source's coordinates.
        item: The source's description of the image.
        image_info: The image's actual size and orientation.
        scheme: The scheme of the landmarks, for EXIF orientations that mirror.
        recipe: States the coordinate conventions and how to derive missing boxes.
        log: Counts ignored boxes and dropped landmarks.

    Returns:
        The converted faces. A box that neither the source nor the recipe provides is NaN.
    """
    size, orientation = image_info.size, image_info.orientation
    raw_size = size[::-1] if orientation > 4 else size
    declares_raw_size = size != raw_size and item.declared_size == raw_size
    uses_raw_frame = recipe.frame == "stored" or declares_raw_size
    faces = _scale_to_pixels(faces, item, raw_size if uses_raw_frame else size, recipe)
    if orientation in _EXIF_TRANSFORMS and uses_raw_frame:
        log.record_issue(Note.EXIF_LABELS_ROTATED, item.name)
        matrix = np.array(_EXIF_TRANSFORMS[orientation]) * np.c_[list(size)] / (*raw_size, 1)
        is_mirrored = np.linalg.det(matrix[:, :2]) < 0
        flip_order = scheme.get_flip_order() if scheme and is_mirrored else None
        faces = faces.apply_affine(matrix, flip_order)
    elif orientation in _EXIF_TRANSFORMS and not np.isnan(faces.boxes).all():
        log.record_issue(Note.EXIF_LABELS_UNCHANGED, item.name)
    return _ignore_invalid_labels(_derive_missing_boxes(faces, size, recipe), item, size, log)


def _scale_to_pixels(
    faces: Faces, item: SourceItem, size: tuple[int, int], recipe: Recipe
) -> Faces:
    """Return a copy of `faces` in zero-based pixels of an image of `size` (width, height)."""
    if item.declared_size and item.declared_size != size:
        width, height = item.declared_size
        raise UserError(
            f"{item.location} labels an image of {width:g} x {height:g}, but {item.name} is "
            f"{size[0]} x {size[1]}. Use the images that were labelled, or correct the size."
        )
    if recipe.crop_box and len(faces) > 1:
        raise UserError(
            f"{item.location} has {len(faces)} faces for {item.name}, but a crop has one. "
            "Omit --crops and --crop-box."
        )
    boxes, landmarks = faces.boxes.copy(), faces.landmarks.copy()
    if item.is_normalized:
        boxes *= size * 2
        landmarks *= size
    if recipe.one_based:
        boxes[:, :2] -= 1
        landmarks -= 1
    is_inverted = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
    if is_inverted.any() and not recipe.protocol:
        raise UserError(
            f"{_get_face_location(item, is_inverted)}: the box has a negative width or height. "
            "Correct it; or, if a table's last two box columns are a width and a height, name "
            "the columns x, y, w, h."
        )
    return replace(faces, boxes=boxes, landmarks=landmarks)


def _derive_missing_boxes(faces: Faces, size: tuple[int, int], recipe: Recipe) -> Faces:
    boxes, is_missing = faces.boxes, np.isnan(faces.boxes).any(axis=1)
    if recipe.crop_box:
        boxes[is_missing] = np.multiply(recipe.crop_box, size * 2)
        return replace(faces, approximate=np.ones(len(faces), bool))
    if recipe.box_from_points:
        landmark_mask = faces.landmark_mask
        for index in np.flatnonzero(is_missing & (landmark_mask.sum(axis=1) > 1)):
            points = faces.landmarks[index][landmark_mask[index]]
            top_left, bottom_right = points.min(axis=0), points.max(axis=0)
            extent = bottom_right - top_left
            margins = np.multiply(recipe.box_from_points, [*-extent, *extent])
            boxes[index] = np.clip(margins + np.concatenate([top_left, bottom_right]), 0, size * 2)
    return faces


def _ignore_invalid_labels(
    faces: Faces, item: SourceItem, size: tuple[int, int], log: PreparationLog
) -> Faces:
    """Ignore empty and out-of-bounds boxes, and drop landmarks that are all far from their box."""
    top_left, bottom_right = faces.boxes[:, :2], faces.boxes[:, 2:]
    box_sizes = bottom_right - top_left
    is_empty = (box_sizes < 1).any(axis=1) & ~faces.ignore
    is_outside = ((top_left >= size) | (bottom_right <= 0)).any(axis=1) & ~faces.ignore & ~is_empty
    ignore = faces.ignore | is_empty | is_outside
    is_truncated = ((top_left < -1) | (bottom_right - 1 > size)).any(axis=1)
    is_truncated &= ~ignore & ~faces.approximate

    lower_limit, upper_limit = (top_left - box_sizes)[:, None], (bottom_right + box_sizes)[:, None]
    is_far = ((faces.landmarks < lower_limit) | (faces.landmarks > upper_limit)).any(axis=2)
    landmark_mask = faces.landmark_mask
    has_far_landmarks = landmark_mask.any(axis=1) & (is_far | ~landmark_mask).all(axis=1) & ~ignore
    faces.landmarks[has_far_landmarks] = np.nan

    for note, mask in (
        (Note.LANDMARKS_FAR_FROM_BOX, has_far_landmarks),
        (Note.BOX_EMPTY, is_empty),
        (Note.BOX_OUTSIDE, is_outside),
        (Note.BOX_TRUNCATED, is_truncated),
    ):
        if mask.any():
            log.record_issue(note, _get_face_location(item, mask), mask.sum())
    return replace(faces, ignore=ignore)


def _get_face_location(item: SourceItem, mask: np.ndarray) -> str:
    """Return the location of the first face in `mask`, or `item.location` as a fallback."""
    has_face_locations = len(item.face_rows) == len(mask)
    return item.face_rows[int(mask.argmax())][0] if has_face_locations else item.location
