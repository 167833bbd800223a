"""Interpolation and integration of precision-recall curves."""

import numpy as np

COCO_RECALLS = np.linspace(0, 1, 101)
"""The recall values at which COCO samples the precision."""


def compute_precision_envelope(precision: np.ndarray) -> np.ndarray:
    """Replace each of (..., N) precisions with the maximum at that recall or a higher one."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


def sample_precision(
    recall: np.ndarray, precision: np.ndarray, sample_recalls: np.ndarray = COCO_RECALLS
) -> np.ndarray:
    """Sample an (N,) precision envelope at `sample_recalls`. It is 0 beyond the last recall."""
    return np.append(precision, 0)[np.searchsorted(recall, sample_recalls)]


def integrate_precision(recall: np.ndarray, precision: np.ndarray) -> float:
    """Return the all-point average precision of an (N,) precision envelope."""
    return float(np.diff(recall, prepend=0) @ precision)
