"""NumPy operations on boxes in (x1, y1, x2, y2) pixel coordinates."""

import numpy as np


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) boxes. An inverted box has area 0."""
    widths, heights = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def compute_intersection_areas(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection areas of (N, 4) and (M, 4) boxes."""
    a_x1, a_y1, a_x2, a_y2 = boxes_a.T[:, :, None]
    b_x1, b_y1, b_x2, b_y2 = boxes_b.T[:, None, :]
    widths = np.minimum(a_x2, b_x2) - np.maximum(a_x1, b_x1)
    heights = np.minimum(a_y2, b_y2) - np.maximum(a_y1, b_y1)
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def compute_pairwise_iou(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection over union of (N, 4) and (M, 4) boxes."""
    intersections = compute_intersection_areas(boxes_a, boxes_b)
    unions = compute_areas(boxes_a)[:, None] + compute_areas(boxes_b) - intersections
    return intersections / np.maximum(unions, 1e-9)


def compute_long_edges(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) maximum of width and height of (N, 4) boxes."""
    widths, heights = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
    return np.maximum(widths, heights)
