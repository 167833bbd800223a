"""The outputs of a metric: scalar values, curves and confusion matrices."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Curve:
    """The (N,) coordinates of a curve, and the area that is reported for it."""

    x: np.ndarray
    y: np.ndarray
    area: float


@dataclass(frozen=True)
class ConfusionMatrix:
    """`counts[i][j]` faces of class `labels[i]` were predicted as `predictions[j]`."""

    labels: list[str]
    predictions: list[str]
    counts: list[list[int]]

    def to_dict(self) -> dict[str, Any]:
        """Return the matrix under the keys that metrics.json uses."""
        return {"truth": self.labels, "answers": self.predictions, "counts": self.counts}


@dataclass
class Summary:
    """The output of one metric. An undefined value is omitted, never NaN.

    Attributes:
        metrics: The main values, which are also reported for each subset and group.
        details: Secondary values, which are reported for the whole split only.
        score: This task's term in the dataset's score, from 0 to 1. Higher is better.
        notes: Caveats to print with the values.
        precision_recall: Precision-recall curves by legend label.
        cumulative_error: Cumulative error distributions by description of the error.
        confusion: The confusion matrix of a categorical attribute.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, float] = field(default_factory=dict)
    score: float | None = None
    notes: list[str] = field(default_factory=list)
    precision_recall: dict[str, Curve] = field(default_factory=dict)
    cumulative_error: dict[str, Curve] = field(default_factory=dict)
    confusion: ConfusionMatrix | None = None
