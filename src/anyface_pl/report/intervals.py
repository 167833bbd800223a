"""95% confidence intervals: Student's t over seeds, and a paired bootstrap over images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anyface_pl.metrics.per_image import PerImageResults
from anyface_pl.report.run_groups import MeanStd

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 1000
_TAIL_PROBABILITY = (1 - CONFIDENCE_LEVEL) / 2
_MIN_EFFECTIVE_IMAGE_COUNT = 10
_MAX_WEIGHTS_PER_CHUNK = 4_000_000


class Interval(NamedTuple):
    """The bounds of a confidence interval."""

    low: float
    high: float


@dataclass(frozen=True)
class BootstrapSample:
    """A metric on bootstrap resamples of the images. Subtracting two gives a paired bootstrap.

    Attributes:
        values: (1 + `RESAMPLE_COUNT`,) values, of which the first is on the original images.
        effective_image_count: Satterthwaite's sample size for the variance. It is far below the
            number of images if a few crowded images contain many of the faces.
    """

    values: np.ndarray
    effective_image_count: float

    def __sub__(self, other: BootstrapSample) -> BootstrapSample:
        image_count = min(self.effective_image_count, other.effective_image_count)
        return BootstrapSample(self.values - other.values, image_count)

    @classmethod
    def average(cls, samples: Sequence[BootstrapSample]) -> BootstrapSample:
        """Return the mean of `samples` within each resample."""
        values = np.mean([sample.values for sample in samples], axis=0)
        return cls(values, min(sample.effective_image_count for sample in samples))

    def compute_interval(self, estimate: float) -> Interval | None:
        """Return the percentile interval, widened as Student's interval widens the normal one.

        Args:
            estimate: The exact value. AP is resampled from binned scores, so the interval is
                shifted by the binning error, which is the distance to `values[0]`.

        Returns:
            The interval, or None if the effective sample has under two images or the metric is
            undefined in over 5% of the resamples.
        """
        deviations = self.values[1:] - self.values[0]
        deviations = deviations[~np.isnan(deviations)]
        image_count = self.effective_image_count
        if image_count < 2 or len(deviations) < CONFIDENCE_LEVEL * RESAMPLE_COUNT:
            return None
        scale_factor = _compute_critical_value(image_count - 1) / _compute_critical_value(math.inf)
        scale_factor *= math.sqrt(
            image_count / (image_count - 1)
        )  # The bootstrap divides by n, not by n - 1.
        quantiles = np.quantile(deviations, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        return Interval(*(estimate + scale_factor * quantiles).tolist())


def compute_t_interval(summary: MeanStd) -> Interval | None:
    """Return Student's interval for the mean, or None for a single value."""
    if summary.std is None:
        return None
    margin = _compute_critical_value(summary.count - 1) * summary.std / math.sqrt(summary.count)
    return Interval(summary.mean - margin, summary.mean + margin)


def have_same_images(results_a: PerImageResults, results_b: PerImageResults) -> bool:
    """Return whether two results cover the same images with the same faces."""
    if results_a.split != results_b.split or results_a.image_names != results_b.image_names:
        return False
    if results_a.checksum == results_b.checksum:
        return True
    # A dataset that was prepared again can have another checksum and the same labels.
    if not (results_a.faces and results_b.faces):
        return False
    return np.array_equal(results_a.faces.sizes, results_b.faces.sizes, equal_nan=True)


def resample_metric(
    results: PerImageResults, metric_name: str, image_indices: np.ndarray | None = None
) -> BootstrapSample | None:
    """Recompute a metric on bootstrap resamples of the images.

    The resamples depend only on the number of images, so results on the same images are paired.

    Args:
        results: One model's per-image results.
        metric_name: A metric's name without the dataset prefix.
        image_indices: The images to sample from. The default is all images.

    Returns:
        The resampled values, or None if the metric has no per-image statistic.
    """
    row_counts = results.get_image_row_counts(metric_name)
    if row_counts is None:
        return None
    if image_indices is None:
        image_indices = np.arange(len(row_counts))
    chunks: list[Any] = [
        results.compute_values(metric_name, weights)
        for weights in _iter_weights(image_indices, len(row_counts))
    ]
    # Faces of one image are correlated, so an image's variance term is its row count squared.
    variance_terms = row_counts[image_indices].astype(np.float64) ** 2
    effective_count = variance_terms.sum() ** 2 / max(np.square(variance_terms).sum(), 1)
    # `effective_count` assumes full correlation. Without `lower_bound`, one crowded image would
    # multiply the interval's width.
    lower_bound = min(int(np.count_nonzero(variance_terms)), _MIN_EFFECTIVE_IMAGE_COUNT)
    return BootstrapSample(np.concatenate(chunks), max(float(effective_count), lower_bound))


def _iter_weights(image_indices: np.ndarray, total_image_count: int) -> Iterator[np.ndarray]:
    """Yield (B, `total_image_count`) draw counts: the original sample, then the resamples."""
    image_count, rng = len(image_indices), np.random.default_rng(0)
    chunk_size = max(_MAX_WEIGHTS_PER_CHUNK // total_image_count, 1)
    for start in range(0, 1 + RESAMPLE_COUNT, chunk_size):
        row_count = min(chunk_size, 1 + RESAMPLE_COUNT - start)
        draws = image_indices[rng.integers(image_count, size=(row_count, image_count))]
        if start == 0:
            draws[0] = image_indices
        flat_draws = (draws + total_image_count * np.arange(row_count)[:, None]).ravel()
        draw_counts = np.bincount(flat_draws, minlength=row_count * total_image_count)
        yield draw_counts.reshape(row_count, total_image_count).astype(np.float64)


def _compute_critical_value(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(degrees_of_freedom, 1 - _TAIL_PROBABILITY))
