"""The base class of the detection metrics."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, override

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchmetrics import Metric

from anyface_pl.metrics.image_statistics import ImageStatistic, MeanStatistic
from anyface_pl.metrics.matching import Match
from anyface_pl.metrics.summary import Summary

type MetricState = tuple[np.ndarray, ...]
"""For each table of a metric, the (rows, columns) float32 array of one or more images."""


class FaceMetric(Metric):
    """Call `update(Match(gt_faces, detections))` for each image, then `compute()`.

    Each torchmetrics state is a table to which every image adds rows. Tables are stored as flat
    float32 tensors, which is the shape that torchmetrics uses for a rank without images.

    Attributes:
        column_counts: The number of columns of each table.
        lower_is_better: The names of the computed values that are minimized.
        protocol: A description of the measurement method.
        summary: The complete output of the last `compute`, with curves and notes.
    """

    full_state_update = False
    is_differentiable = False
    column_counts: ClassVar[dict[str, int]]
    lower_is_better: frozenset[str] = frozenset()
    protocol: str

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.summary = Summary()
        for table_name in self.column_counts:
            self.add_state(table_name, [], dist_reduce_fx="cat")

    @abstractmethod
    def extract_state(self, match: Match) -> MetricState:
        """Return the rows that one image adds to each table."""

    @abstractmethod
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        """Compute the metric from (columns, rows) float64 tables, ordered as `column_counts`."""

    def compute_row_values(self, table: np.ndarray) -> dict[str, np.ndarray]:
        """Return the per-row terms of each value that is a mean over the first table's rows.

        Args:
            table: The (columns, R) first table.

        Returns:
            (R,) terms by metric name, NaN for the rows that the mean excludes.
        """
        return {}

    def build_statistics(
        self, tables: Sequence[np.ndarray], row_counts: Sequence[np.ndarray]
    ) -> list[ImageStatistic]:
        """Return per-image statistics for the bootstrap.

        Args:
            tables: As for `compute_summary`.
            row_counts: For each table, the (I,) number of rows of each image.
        """
        return [
            MeanStatistic.from_rows(name, row_counts[0], values)
            for name, values in self.compute_row_values(tables[0]).items()
        ]

    @override
    def update(self, source: Match | MetricState, /) -> None:
        """Add one image's `Match`, or a state that was extracted earlier or on another rank."""
        state = self.extract_state(source) if isinstance(source, Match) else source
        for table_name, rows in zip(self.column_counts, state, strict=True):
            getattr(self, table_name).append(torch.from_numpy(rows.ravel()))

    @override
    def compute(self) -> dict[str, torch.Tensor]:
        tables = []
        for table_name, column_count in self.column_counts.items():
            state = getattr(self, table_name)
            chunks = [state] if torch.is_tensor(state) else state
            values = np.concatenate([np.empty(0), *(chunk.cpu().numpy() for chunk in chunks)])
            tables.append(values.reshape(-1, column_count).T)
        self.summary = self.compute_summary(*tables)
        return {
            name: torch.tensor(value, dtype=torch.float64)
            for name, value in (self.summary.metrics | self.summary.details).items()
        }

    def concatenate_states(self, states: Sequence[MetricState]) -> MetricState:
        """Concatenate the states of several images into one."""
        return tuple(
            np.concatenate(
                [np.empty((0, column_count), np.float32), *(state[index] for state in states)]
            )
            for index, column_count in enumerate(self.column_counts.values())
        )

    def build_tables(
        self, states: Sequence[MetricState]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the arguments of `build_statistics` for one state per image."""
        tables = [table.T.astype(np.float64) for table in self.concatenate_states(states)]
        row_counts = [
            np.array([len(state[index]) for state in states], np.int32)
            for index in range(len(tables))
        ]
        return tables, row_counts


def stack_columns(*columns: ArrayLike) -> np.ndarray:
    """Return (N, columns) float32 rows from (N,) columns, or one row from scalars."""
    return np.array(columns, np.float32).T.reshape(-1, len(columns))


def mask_rows(values: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    """Return (R,) `values` as floats, with NaN in the rows that a mean must exclude."""
    return np.where(is_included, values, np.nan)


def compute_means(row_values: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return the mean of each array, ignoring NaN. An array without values is omitted."""
    included_values = {name: values[~np.isnan(values)] for name, values in row_values.items()}
    return {name: float(values.mean()) for name, values in included_values.items() if len(values)}


def convert_errors_to_scores(errors: np.ndarray, max_error: float) -> np.ndarray:
    """Map errors linearly from 1 at zero to 0 at `max_error`. NaN, a missed face, maps to 0."""
    return np.fmax(1 - errors / max_error, 0)
