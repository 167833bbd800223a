"""Greedy non-maximum suppression, exact and with no limit on the number of boxes."""

from collections.abc import Callable

import numpy as np

from anyface_pl.core.boxes import compute_areas, compute_intersection_areas, compute_pairwise_iou

type OverlapFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps (N, 4) and (M, 4) boxes to (N, M) overlaps, which are 0 for disjoint boxes."""

# Up to this many pairs, a dense overlap matrix is faster than further subdivision.
_MAX_DENSE_PAIRS = 24_000


def compute_intersection_over_minimum(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersections divided by the smaller area: 1 for a contained box."""
    min_areas = np.minimum(compute_areas(boxes_a)[:, None], compute_areas(boxes_b))
    return compute_intersection_areas(boxes_a, boxes_b) / np.maximum(min_areas, 1e-9)


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float,
    compute_overlap: OverlapFunction = compute_pairwise_iou,
) -> np.ndarray:
    """Suppress each box that overlaps a kept, higher-scoring box by more than `iou_threshold`.

    Args:
        boxes: (N, 4) xyxy.
        scores: (N,). Ties are broken in favor of the lower index.
        iou_threshold: the largest overlap that two kept boxes may have.
        compute_overlap: the overlap measure.

    Returns:
        (K,) indices of the kept boxes, in descending order of score.
    """
    sorted_indices = np.argsort(-scores, kind="stable")
    return _suppress_sorted(boxes, sorted_indices, iou_threshold, compute_overlap)


def _suppress_sorted(
    boxes: np.ndarray, indices: np.ndarray, iou_threshold: float, compute_overlap: OverlapFunction
) -> np.ndarray:
    """Return the `indices`, which are in descending order of score, that NMS keeps."""
    if len(indices) ** 2 <= _MAX_DENSE_PAIRS:
        is_compatible = compute_overlap(boxes[indices], boxes[indices]) <= iou_threshold
        is_compatible |= np.tri(len(indices), dtype=bool)
        keep_mask = np.ones(len(indices), bool)
        for row in np.flatnonzero(~is_compatible.all(axis=1)).tolist():
            if keep_mask[row]:
                keep_mask &= is_compatible[row]
        return indices[keep_mask]
    # The higher-scoring half is independent of the lower-scoring half, so it is resolved first.
    high_indices, low_indices = np.array_split(indices, 2)
    kept_high_indices = _suppress_sorted(boxes, high_indices, iou_threshold, compute_overlap)
    is_suppressed = _find_overlapping(
        boxes[low_indices], boxes[kept_high_indices], iou_threshold, compute_overlap
    )
    kept_low_indices = _suppress_sorted(
        boxes, low_indices[~is_suppressed], iou_threshold, compute_overlap
    )
    return np.concatenate([kept_high_indices, kept_low_indices])


def _find_overlapping(
    boxes: np.ndarray,
    kept_boxes: np.ndarray,
    iou_threshold: float,
    compute_overlap: OverlapFunction,
) -> np.ndarray:
    """Return the (N,) mask of `boxes` that overlap one of `kept_boxes`, by spatial bisection."""
    left, top, right, bottom = boxes.T
    min_x, min_y, max_x, max_y = left.min(), top.min(), right.max(), bottom.max()
    x1, y1, x2, y2 = kept_boxes.T
    nearby_boxes = kept_boxes[(x1 < max_x) & (y1 < max_y) & (x2 > min_x) & (y2 > min_y)]
    if len(boxes) * len(nearby_boxes) <= _MAX_DENSE_PAIRS or len(boxes) == 1:
        return compute_overlap(nearby_boxes, boxes).max(axis=0, initial=0) > iou_threshold
    sort_keys = left + right if max_x - min_x > max_y - min_y else top + bottom
    is_overlapping = np.empty(len(boxes), bool)
    for half_indices in np.array_split(np.argsort(sort_keys), 2):
        is_overlapping[half_indices] = _find_overlapping(
            boxes[half_indices], nearby_boxes, iou_threshold, compute_overlap
        )
    return is_overlapping
