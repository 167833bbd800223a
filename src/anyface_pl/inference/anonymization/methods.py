"""Blurring, pixelating or filling rectangles of an image."""

import cv2
import numpy as np

METHODS = ("blur", "pixelate", "solid")

# Blur and pixelate retain only the mean colors of a grid with this many cells along the long edge,
# regardless of the face size. Unlike a convolution, downsampling is irreversible.
_GRID_SIZE = 5
_MIN_CELL_SIZE = 4


def hide_regions(image: np.ndarray, regions: np.ndarray, method: str) -> None:
    """Overwrite rectangles of `image` in place.

    Args:
        image: (H, W, 3) uint8.
        regions: (N, 4) non-empty integer xyxy rectangles within the image.
        method: one of `METHODS`.
    """
    for x1, y1, x2, y2 in regions.tolist():
        region = image[y1:y2, x1:x2]
        if method == "solid":
            region[:] = 0
            continue
        width, height = x2 - x1, y2 - y1
        cell_size = max(max(width, height) / _GRID_SIZE, _MIN_CELL_SIZE)
        grid_size = max(round(width / cell_size), 1), max(round(height / cell_size), 1)
        cell_colors = cv2.resize(region, grid_size, interpolation=cv2.INTER_AREA)
        interpolation = cv2.INTER_CUBIC if method == "blur" else cv2.INTER_NEAREST_EXACT
        region[:] = cv2.resize(cell_colors, (width, height), interpolation=interpolation)
