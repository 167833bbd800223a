"""Per-image statistics, from which a metric is recomputed for any weighting of the images.

A bootstrap resample is such a weighting: an image's weight is the number of times it was drawn.
"""

from dataclasses import dataclass

import numpy as np

from anyface_pl.metrics.precision_recall import (
    compute_precision_envelope,
    integrate_precision,
    sample_precision,
)

SCORE_BIN_COUNT = 1000


@dataclass(frozen=True)
class MeanStatistic:
    """A metric that is a mean over R rows (faces or images), or a mean of per-class means.

    Attributes:
        name: The metric's name, such as "age_mae".
        row_counts: (I,) number of rows of each image. Rows are ordered by image.
        values: (R,) value of each row.
        class_indices: (R,) class of each row. All are 0 for a plain mean.
    """

    name: str
    row_counts: np.ndarray
    values: np.ndarray
    class_indices: np.ndarray

    @classmethod
    def from_rows(
        cls,
        name: str,
        row_counts: np.ndarray,
        values: np.ndarray,
        class_indices: np.ndarray | None = None,
    ) -> MeanStatistic:
        """Build the statistic from the rows whose value is not NaN."""
        is_defined = ~np.isnan(values)
        if class_indices is None:
            class_indices = np.zeros(len(values))
        return cls(
            name,
            count_rows_per_image(row_counts, is_defined),
            values[is_defined].astype(np.float32),
            class_indices[is_defined].astype(np.int32),
        )

    @property
    def names(self) -> list[str]:
        """The metrics that `compute_values` accepts."""
        return [self.name] if len(self.values) else []

    def get_image_row_counts(self, name: str) -> np.ndarray:
        """Return the (I,) number of faces or rows that each image contributes to the metric."""
        return self.row_counts

    def compute_values(self, name: str, weights: np.ndarray) -> np.ndarray:
        """Return the metric's (B,) values under (B, I) image weights, NaN where undefined."""
        class_count = int(self.class_indices.max(initial=0)) + 1
        value_sums, weight_sums = (
            _sum_by_column(weights, self.row_counts, self.class_indices, values, class_count)
            for values in (self.values, np.ones_like(self.values))
        )
        class_means = np.divide(
            value_sums, weight_sums, out=np.zeros_like(value_sums), where=weight_sums > 0
        )
        with np.errstate(invalid="ignore"):
            return class_means.sum(axis=1) / np.count_nonzero(weight_sums, axis=1)


@dataclass(frozen=True)
class AveragePrecisionStatistic:
    """Average precision of D detections under L matching criteria, such as IoU thresholds.

    Attributes:
        criteria: For each metric name, the criteria over which it averages the AP.
        detection_counts: (I,) number of detections of each image. They are ordered by image.
        score_bins: (D,) bin of each detection's score. Bin 0 has the highest scores.
        evaluated_bits: (D,) bit `l` is set if criterion `l` does not ignore the detection.
        true_positive_bits: (D,) bit `l` is set for a true positive under criterion `l`.
        face_counts: (I, L) number of ground-truth faces of each image.
        uses_coco_recalls: Sample 101 recall values as COCO does, instead of all points.
    """

    criteria: dict[str, list[int]]
    detection_counts: np.ndarray
    score_bins: np.ndarray
    evaluated_bits: np.ndarray
    true_positive_bits: np.ndarray
    face_counts: np.ndarray
    uses_coco_recalls: bool

    @classmethod
    def from_scores(
        cls,
        criteria: dict[str, list[int]],
        detection_counts: np.ndarray,
        scores: np.ndarray,
        evaluated_bits: np.ndarray,
        true_positive_bits: np.ndarray,
        face_counts: np.ndarray,
    ) -> AveragePrecisionStatistic:
        """Build a COCO-style statistic whose bins end at quantiles of the true positives' scores.

        Precision has its maxima at true positives, so the binning error is small. Detections
        that score below the last true positive are dropped.
        """
        bin_edges = np.unique(scores[true_positive_bits != 0])[::-1]
        if len(bin_edges) > SCORE_BIN_COUNT:
            bin_edges = bin_edges[np.linspace(0, len(bin_edges) - 1, SCORE_BIN_COUNT).astype(int)]
        score_bins = np.searchsorted(-bin_edges, -scores)
        is_retained = (score_bins < len(bin_edges)) & (evaluated_bits != 0)
        return cls(
            criteria,
            count_rows_per_image(detection_counts, is_retained),
            score_bins[is_retained].astype(np.uint16),
            evaluated_bits[is_retained].astype(np.uint16),
            true_positive_bits[is_retained].astype(np.uint16),
            face_counts.astype(np.int32),
            uses_coco_recalls=True,
        )

    @property
    def names(self) -> list[str]:
        """The metrics that `compute_values` accepts."""
        return list(self.criteria) if self.face_counts.any() else []

    def get_image_row_counts(self, name: str) -> np.ndarray:
        """Return the (I,) number of faces that each image contributes to the metric."""
        return self.face_counts[:, self.criteria[name][0]]

    def compute_values(self, name: str, weights: np.ndarray) -> np.ndarray:
        """Return the metric's (B,) values under (B, I) image weights, NaN where undefined."""
        areas = []
        for criterion in self.criteria[name]:
            curves = zip(*self.compute_curves(criterion, weights), strict=True)
            areas.append([self._compute_area(recall, precision) for recall, precision in curves])
        return np.mean(areas, axis=0)

    def compute_curves(self, criterion: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the recall and the precision envelope, each (B, `SCORE_BIN_COUNT`)."""
        evaluated_counts, true_positive_counts = (
            _sum_by_column(
                weights,
                self.detection_counts,
                self.score_bins,
                bits >> criterion & 1,
                SCORE_BIN_COUNT,
            ).cumsum(axis=1)
            for bits in (self.evaluated_bits, self.true_positive_bits)
        )
        face_counts = weights @ self.face_counts[:, criterion].astype(np.float64)
        with np.errstate(invalid="ignore"):
            recall = true_positive_counts / face_counts[:, None]
        precision = true_positive_counts / np.maximum(evaluated_counts, 1)
        return recall, compute_precision_envelope(precision)

    def _compute_area(self, recall: np.ndarray, precision: np.ndarray) -> float:
        if self.uses_coco_recalls and not np.isnan(recall[0]):
            return float(sample_precision(recall, precision).mean())
        return integrate_precision(recall, precision)


type ImageStatistic = MeanStatistic | AveragePrecisionStatistic


def get_image_indices(row_counts: np.ndarray) -> np.ndarray:
    """Return the (R,) image index of each row, given the (I,) row count of each image."""
    return np.repeat(np.arange(len(row_counts)), row_counts)


def count_rows_per_image(row_counts: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
    """Return how many rows of each image an (R,) `row_mask` selects, as (I,) integers."""
    selected_images = get_image_indices(row_counts)[row_mask]
    return np.bincount(selected_images, minlength=len(row_counts)).astype(np.int32)


def _sum_by_column(
    weights: np.ndarray,
    row_counts: np.ndarray,
    column_indices: np.ndarray,
    values: np.ndarray,
    column_count: int,
) -> np.ndarray:
    """Return the (B, `column_count`) sums of `values`, each weighted by its image's weight."""
    from scipy.sparse import csr_array  # Slow to import, and only comparisons need it.

    is_nonzero = values != 0
    coordinates = (column_indices[is_nonzero], get_image_indices(row_counts)[is_nonzero])
    sums_per_image = csr_array(
        (values[is_nonzero].astype(np.float64), coordinates), (column_count, len(row_counts))
    )
    return (sums_per_image @ weights.T).T
