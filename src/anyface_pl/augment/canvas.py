"""The faces and background masks that result from a batch's tiles. No pixels are involved.

All faces of a batch are processed as one array, because per-tile NumPy calls on a few faces would
dominate a loader worker's time.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyface_pl.augment.tiles import Tile
from anyface_pl.core.boxes import compute_areas, compute_long_edges
from anyface_pl.core.faces import Faces

MASK_STRIDE = 8
"""The edge length, in pixels, of one element of the background mask."""

# A face is ignored if less than this fraction of its box is inside its tile.
_MIN_VISIBLE_FRACTION = 0.5
# A face is ignored if one pasted crop covers more than this fraction of its box.
_MAX_OCCLUDED_FRACTION = 0.15
# A face is removed if one pasted crop covers at least this fraction.
_REMOVED_OCCLUDED_FRACTION = 0.9


def compute_faces(
    sample_tiles: list[list[Tile]], min_face: float, flip_order: np.ndarray | None
) -> list[Faces]:
    """Transform each tile's faces, clip them to the tile, and apply occlusion by pasted crops.

    Args:
        sample_tiles: For each sample, its tiles in drawing order.
        min_face: Faces whose long edge is below this many output pixels are ignored.
        flip_order: The landmark permutation for flipped tiles.

    Returns:
        The faces of each sample, in output pixels.
    """
    tiles = [tile for tiles in sample_tiles for tile in tiles]
    faces = Faces.concatenate([_transform_faces(tile, flip_order) for tile in tiles])
    face_counts = [len(tile.source.faces) for tile in tiles]
    tile_indices = np.repeat(np.arange(len(tiles)), face_counts)
    rects = np.array([tile.rect for tile in tiles], np.float32)

    faces = _clip_faces(faces, rects[tile_indices], min_face)
    is_kept = compute_areas(faces.boxes) > 0
    tile_stops = list(itertools.accumulate(map(len, sample_tiles)))
    if any(tile.is_pasted for tile in tiles):
        # Pair each face with the pasted tiles that are drawn after it in the same sample.
        tile_stop_of_face = np.repeat(tile_stops, list(map(len, sample_tiles)))[tile_indices]
        later_tile_indices = tile_indices[:, None] + np.arange(1, max(map(len, sample_tiles)))
        is_pasted = np.array([tile.is_pasted for tile in tiles]).take(
            later_tile_indices, mode="clip"
        )
        is_pair = is_pasted & (later_tile_indices < tile_stop_of_face[:, None]) & is_kept[:, None]
        _apply_occlusion(faces, is_kept, is_pair.nonzero()[0], rects[later_tile_indices[is_pair]])

    faces = faces[is_kept]
    face_stops = np.searchsorted(tile_indices[is_kept], tile_stops).tolist()
    return [faces[start:stop] for start, stop in itertools.pairwise([0, *face_stops])]


def _transform_faces(tile: Tile, flip_order: np.ndarray | None) -> Faces:
    (a, b, _), (c, d, _) = tile.matrix.tolist()
    is_flipped = a * d < b * c
    return tile.source.faces.apply_affine(tile.matrix, flip_order if is_flipped else None)


def _clip_faces(faces: Faces, rects: np.ndarray, min_face: float) -> Faces:
    """Clip N faces to their (N, 4) rectangles. Landmarks outside become missing."""
    boxes = _clip_boxes(faces.boxes, rects)
    is_truncated = compute_areas(boxes) < _MIN_VISIBLE_FRACTION * compute_areas(faces.boxes)
    is_outside = (faces.landmarks < rects[:, None, :2]) | (faces.landmarks > rects[:, None, 2:])
    landmarks = faces.landmarks.copy()
    landmarks[is_outside[..., 0] | is_outside[..., 1]] = np.nan
    ignore = faces.ignore | is_truncated | (compute_long_edges(boxes) < min_face)
    return replace(faces, boxes=boxes, landmarks=landmarks, ignore=ignore)


def _clip_boxes(boxes: np.ndarray, rects: np.ndarray) -> np.ndarray:
    lower_bounds, upper_bounds = rects[:, [0, 1, 0, 1]], rects[:, [2, 3, 2, 3]]
    bounded_below = np.maximum(boxes, lower_bounds)
    return np.minimum(bounded_below, upper_bounds)


def _apply_occlusion(
    faces: Faces, is_kept: np.ndarray, face_indices: np.ndarray, rects: np.ndarray
) -> None:
    """Update `faces` and `is_kept` in place, for M pairs of a face and an occluding rectangle."""
    boxes, landmarks = faces.boxes[face_indices], faces.landmarks[face_indices]
    occluded_fractions = compute_areas(_clip_boxes(boxes, rects)) / np.maximum(
        compute_areas(boxes), 1e-9
    )
    faces.ignore[face_indices[occluded_fractions > _MAX_OCCLUDED_FRACTION]] = True
    is_kept[face_indices[occluded_fractions >= _REMOVED_OCCLUDED_FRACTION]] = False
    is_inside = (landmarks > rects[:, None, :2]) & (landmarks < rects[:, None, 2:])
    pair_indices, landmark_indices = (is_inside[..., 0] & is_inside[..., 1]).nonzero()
    faces.landmarks[face_indices[pair_indices], landmark_indices] = np.nan


def compute_background_mask(
    sample_tiles: list[list[Tile]], sample_faces: list[Faces], image_size: int
) -> np.ndarray:
    """Return the (B, S / MASK_STRIDE, S / MASK_STRIDE) mask of `BatchPlan.background_mask`."""
    mask_size = math.ceil(image_size / MASK_STRIDE)
    masks = np.ones((len(sample_tiles), mask_size, mask_size), bool)
    for mask, tiles, faces in zip(masks, sample_tiles, sample_faces, strict=True):
        for tile in tiles:
            _fill_box(mask, tile.rect, tile.source.has_valid_background)
        mask_ignored_faces(mask, faces)
    return masks


def mask_ignored_faces(background_mask: np.ndarray, faces: Faces) -> None:
    """Clear the mask under ignored faces and set it under all other faces, in place."""
    for box in faces.boxes[faces.ignore].tolist():
        _fill_box(background_mask, box, False)
    if not background_mask.all():
        for box in faces.boxes[~faces.ignore].tolist():
            _fill_box(background_mask, box, True)


def _fill_box(mask: np.ndarray, box: Sequence[float], fill_value: bool) -> None:
    """Set each element of `mask` that a box in pixel coordinates touches."""
    left, top, right, bottom = box
    rows = slice(max(int(top // MASK_STRIDE), 0), max(math.ceil(bottom / MASK_STRIDE), 0))
    columns = slice(max(int(left // MASK_STRIDE), 0), max(math.ceil(right / MASK_STRIDE), 0))
    mask[rows, columns] = fill_value
