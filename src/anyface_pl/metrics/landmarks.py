"""Normalized landmark error, its failure rate and the area under its cumulative distribution."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, override

import numpy as np

from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import BOX_NORMALIZER, SCHEMES, LandmarkScheme
from anyface_pl.metrics.base import (
    FaceMetric,
    MetricState,
    compute_means,
    convert_errors_to_scores,
    mask_rows,
    stack_columns,
)
from anyface_pl.metrics.matching import Match
from anyface_pl.metrics.summary import Curve, Summary

FAILURE_THRESHOLD = 0.1
"""The normalized error above which a face fails, and up to which `auc` integrates."""
SCORE_MAX_ERROR = 0.3
"""The dataset's score integrates up to this error, so that it also ranks inaccurate models."""


def find_common_scheme(
    gt_scheme: LandmarkScheme, predicted_scheme: LandmarkScheme
) -> LandmarkScheme | None:
    """Return a scheme to which both schemes convert, preferring `predicted_scheme`, or None."""
    schemes = (gt_scheme, predicted_scheme)
    for candidate in (predicted_scheme, gt_scheme, *SCHEMES.values()):
        if all(candidate.name in (scheme.name, *scheme.converts_to) for scheme in schemes):
            return candidate
    return None


def _compute_convertible_mask(
    scheme: LandmarkScheme, landmark_indices: Sequence[int], target_scheme: LandmarkScheme
) -> np.ndarray:
    """Return the mask of the landmarks of `target_scheme` that `landmark_indices` determine."""
    landmarks = np.full((1, scheme.landmark_count, 2), np.nan)
    landmarks[:, list(landmark_indices)] = 0
    return ~np.isnan(scheme.convert_landmarks(landmarks, target_scheme)[0, :, 0])


class LandmarkError(FaceMetric):
    """`nme` over the matched faces; `landmarks_missed`, `failure_rate` and `auc` over all faces.

    Args:
        gt_scheme: The scheme of the labels, in which the normalizer is always measured.
        predicted_scheme: The scheme of the detections. Both must convert to a common scheme.
        trained_landmarks: For each domain to evaluate, the trained indices of `predicted_scheme`.
        normalizer: A normalizer of `gt_scheme`, or "box". None selects the scheme's default.
        **options: Arguments of `torchmetrics.Metric`.
    """

    column_counts: ClassVar = {"faces": 2}
    lower_is_better = frozenset({"nme", "landmarks_missed", "failure_rate"})

    def __init__(
        self,
        gt_scheme: LandmarkScheme,
        predicted_scheme: LandmarkScheme,
        trained_landmarks: Mapping[str, Sequence[int]],
        normalizer: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        common_scheme = find_common_scheme(gt_scheme, predicted_scheme)
        if common_scheme is None:
            raise UserError(
                f"The landmark schemes {gt_scheme.name!r} and {predicted_scheme.name!r} do not "
                "convert to a common scheme. Declare a conversion with converts_to."
            )
        self.gt_scheme, self.predicted_scheme = gt_scheme, predicted_scheme
        self.common_scheme = common_scheme
        self.normalizer = normalizer or gt_scheme.default_normalizer
        if self.normalizer not in (choices := [*gt_scheme.normalizers, BOX_NORMALIZER]):
            raise UserError(
                f"The scheme {gt_scheme.name!r} has no normaliser {self.normalizer!r}. "
                f"Choose from {', '.join(choices)}."
            )
        gt_mask = _compute_convertible_mask(
            gt_scheme, range(gt_scheme.landmark_count), common_scheme
        )
        self.masks_by_domain = {
            domain: gt_mask & _compute_convertible_mask(predicted_scheme, indices, common_scheme)
            for domain, indices in trained_landmarks.items()
        }
        landmark_count = np.count_nonzero(np.any(list(self.masks_by_domain.values()), axis=0))
        self.error_description = (
            f"over {landmark_count} landmarks of {common_scheme.name!r}, "
            f"normalized by {self.normalizer}"
        )
        self.protocol = (
            f"Mean distance over the labeled and trained landmarks of {common_scheme.name}, "
            f"divided by {self.normalizer} of the {gt_scheme.name} labels. nme is over the matched "
            f"faces. failure_rate and auc are at {FAILURE_THRESHOLD}, and a missed face fails."
        )

    @override
    def extract_state(self, match: Match) -> MetricState:
        gt_faces = match.gt_faces
        if not gt_faces.landmarks.size:
            return (stack_columns([], []),)
        targets = self.gt_scheme.convert_landmarks(gt_faces.landmarks, self.common_scheme)
        empty_mask = np.zeros(self.common_scheme.landmark_count, bool)
        mask = np.array([self.masks_by_domain.get(name, empty_mask) for name in gt_faces.domain])
        mask &= ~np.isnan(targets).any(axis=2) & ~gt_faces.ignore[:, None]
        distances = np.full(mask.shape, np.nan)
        if match.detections.landmarks.size:
            predictions = self.predicted_scheme.convert_landmarks(
                match.align_to_faces(match.detections.landmarks), self.common_scheme
            )
            distances = np.linalg.norm(predictions - targets, axis=2)
        is_evaluated = mask.any(axis=1)
        mean_distances = distances[is_evaluated].mean(axis=1, where=mask[is_evaluated])
        return (stack_columns(mean_distances, self._compute_normalizers(gt_faces)[is_evaluated]),)

    def _compute_normalizers(self, gt_faces: Faces) -> np.ndarray:
        if self.normalizer == BOX_NORMALIZER:
            return np.sqrt(compute_areas(gt_faces.boxes))
        index_groups = self.gt_scheme.normalizers[self.normalizer]
        start_points, end_points = (
            gt_faces.landmarks[:, indices].mean(axis=1) for indices in index_groups
        )
        return np.linalg.norm(start_points - end_points, axis=1)

    @override
    def compute_row_values(self, table: np.ndarray) -> dict[str, np.ndarray]:
        distances, normalizers = table
        is_valid = normalizers > 0
        errors = distances / mask_rows(normalizers, is_valid)
        is_missed = np.isnan(errors)
        return {
            "nme": errors,
            "landmarks_missed": mask_rows(is_missed, is_valid),
            "failure_rate": mask_rows(is_missed | (errors > FAILURE_THRESHOLD), is_valid),
            "auc": mask_rows(convert_errors_to_scores(errors, FAILURE_THRESHOLD), is_valid),
        }

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        is_valid = tables[0][1] > 0
        summary = Summary()
        if not is_valid.all():
            summary.notes.append(
                f"Landmark metrics exclude {np.count_nonzero(~is_valid):,} faces whose labels give "
                f"no {self.normalizer} distance."
            )
        if not is_valid.any():
            return summary
        row_values = self.compute_row_values(tables[0])
        errors = row_values["nme"][is_valid]
        summary.metrics = compute_means(row_values)
        summary.score = float(convert_errors_to_scores(errors, SCORE_MAX_ERROR).mean())
        thresholds = np.linspace(0, 2 * FAILURE_THRESHOLD, 401)
        fractions = np.searchsorted(np.sort(errors), thresholds, side="right") / len(errors)
        curve = Curve(thresholds, fractions, summary.metrics["auc"])
        summary.cumulative_error = {self.error_description: curve}
        summary.notes.append(f"Landmark error is {self.error_description}.")
        return summary
