"""Anchor sizes fitted to the faces of a dataset."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from anyface_pl.core.errors import UserError


def fit_anchors(face_sizes: np.ndarray, anchor_count: int) -> list[list[float]]:
    """Cluster face sizes by k-means in log space.

    Args:
        face_sizes: (N, 2) widths and heights in pixels. Faces below one pixel are ignored.
        anchor_count: The number of clusters.

    Returns:
        `anchor_count` pairs of width and height in pixels, by increasing area.
    """
    log_sizes = np.log(face_sizes[(face_sizes >= 1).all(axis=1)].astype(np.float64))
    if len(log_sizes) < anchor_count:
        raise UserError(
            f"head.anchors=fit cannot fit {anchor_count} anchors to {len(log_sizes)} faces. "
            "Add training faces, or list the anchors in head.anchors."
        )
    # Evenly spaced initial centroids need no seed, and ensure an anchor for rare large faces.
    min_log_size, max_log_size = np.percentile(log_sizes, [2, 98], axis=0)
    initial_centroids = np.linspace(min_log_size, max_log_size, anchor_count)
    with warnings.catch_warnings(action="ignore"):  # An empty cluster keeps its centroid.
        centroids, _ = kmeans2(log_sizes, initial_centroids, iter=30, minit="matrix")
    area_order = centroids.sum(axis=1).argsort()
    anchors: list[list[float]] = np.exp(centroids[area_order]).round(1).tolist()
    return anchors
