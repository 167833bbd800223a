"""The face size ranges by which recall is reported."""

from itertools import pairwise

import numpy as np

SIZE_EDGES = (0, 16, 32, 96, 256, np.inf)
"""A face's size is the square root of its box's area, in pixels of the original image."""


def compute_size_masks(sizes: np.ndarray) -> dict[str, np.ndarray]:
    """Return an (N,) mask of (N,) `sizes` for each range, by names such as "16_to_32px"."""
    return {
        _format_size_range(low, high): (low <= sizes) & (sizes < high)
        for low, high in pairwise(SIZE_EDGES)
    }


def _format_size_range(low: float, high: float) -> str:
    if high == np.inf:
        return f"from_{low}px"
    return f"{low}_to_{high}px" if low else f"under_{high}px"
