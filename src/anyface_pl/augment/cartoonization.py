"""Cartoon stylization of real faces.

The characters of one cartoon series share their proportions, which a classifier would overfit to.
A stylized face has human proportions, so only its rendering style identifies it as a cartoon.
"""

import cv2
import numpy as np

from anyface_pl.core.image_io import resize_square

_WORKING_SIZE = 96
_KMEANS_ITERATIONS = 3


def cartoonize_face(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Quantize an (S, S, 3) uint8 RGB crop to a few colors, and darken its outlines."""
    image = resize_square(crop, _WORKING_SIZE)
    smoothed_image = cv2.medianBlur(image, 7)
    # Lightness has a low weight, so that shaded and lit skin are assigned to one cluster.
    channel_weights = (rng.uniform(0.15, 0.5), 1, 1)
    colors = cv2.cvtColor(smoothed_image, cv2.COLOR_RGB2LAB).reshape(-1, 3) * channel_weights
    centroids = colors[rng.integers(len(colors), size=rng.integers(3, 7))]
    for _ in range(_KMEANS_ITERATIONS):
        cluster_ids = ((centroids**2).sum(axis=1) - 2 * colors @ centroids.T).argmin(axis=1)
        mean_weights = np.eye(len(centroids))[cluster_ids].T
        mean_weights /= np.maximum(mean_weights.sum(axis=1, keepdims=True), 1)
        centroids = mean_weights @ colors
    cluster_map = cv2.medianBlur(cluster_ids.reshape(image.shape[:2]).astype(np.uint8), 7)
    quantized_image = (mean_weights @ smoothed_image.reshape(-1, 3))[cluster_map]

    gray_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    line_response = cv2.GaussianBlur(gray_image, (0, 0), 2.0) - cv2.GaussianBlur(
        gray_image, (0, 0), 1.0
    )
    outline_mask = line_response > np.quantile(line_response, rng.uniform(0.9, 0.97))
    if rng.random() < 0.5:
        outline_mask |= cv2.dilate(cluster_map, np.ones((2, 2), np.uint8)) != cluster_map
    quantized_image[outline_mask] *= rng.uniform(0.1, 0.5)
    return resize_square(quantized_image.astype(np.uint8), len(crop))
