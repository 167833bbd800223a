"""Per-face arrays with missing values: NaN in float arrays, and None in object arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def make_column(values: ArrayLike | Sequence[Any]) -> np.ndarray:
    """Convert class names to an object array, and numbers to a float32 array."""
    if isinstance(values, np.ndarray):
        return values.astype(object if values.dtype.kind in "OU" else np.float32, copy=False)
    assert isinstance(values, Sequence)
    is_categorical = all(value is None or isinstance(value, str) for value in values)
    return np.array(values, object if is_categorical else np.float32)


def convert_column_to_list(column: np.ndarray, decimals: int) -> list[Any]:
    """Convert a column to built-in types.

    Args:
        column: (N,), (N, D) or (N, K, 2) values.
        decimals: The number of decimal places to round to.

    Returns:
        Nested lists, with None for each missing value, missing landmark and entirely missing row.
    """
    if column.dtype == object:
        return column.tolist()
    is_missing, rounded = np.isnan(column), column.astype(float).round(decimals)
    if column.ndim == 1:
        return np.where(is_missing, np.array(None), rounded).tolist()
    rows = rounded.tolist()
    if column.ndim == 3:
        for face_index, landmark_index in np.argwhere(is_missing.any(axis=2)).tolist():
            rows[face_index][landmark_index] = None
    is_row_missing = is_missing.all(axis=tuple(range(1, column.ndim)))
    for face_index in np.flatnonzero(is_row_missing).tolist():
        rows[face_index] = None
    return rows
