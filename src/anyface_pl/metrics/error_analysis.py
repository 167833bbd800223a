"""Per-face outcomes and per-detection error types, for `anyface compare`."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, ClassVar, override

import numpy as np

from anyface_pl.core.boxes import compute_areas
from anyface_pl.metrics.base import FaceMetric, MetricState, mask_rows, stack_columns
from anyface_pl.metrics.error_types import ERROR_TYPES, UNCORRECTED_AP, format_corrected_ap_name
from anyface_pl.metrics.image_statistics import AveragePrecisionStatistic, ImageStatistic
from anyface_pl.metrics.matching import BACKGROUND_IOU, Match
from anyface_pl.metrics.per_image import FaceOutcomes
from anyface_pl.metrics.summary import Summary

_MAX_SUBSET_COUNT = 24  # A float32 represents 24-bit integers exactly.
_IOU_50_BIT = 1
# Criterion 0 is the uncorrected AP. The others follow the order of ERROR_TYPES.
_LOCALIZATION_BIT, _DUPLICATE_BIT, _BACKGROUND_BIT, _ALL_BITS = 1 << 2, 1 << 3, 1 << 4, (1 << 5) - 1


class DetectionType(IntEnum):
    """The classification of a detection at IoU 0.5."""

    TRUE_POSITIVE = 0
    CORRECTABLE_LOCALIZATION = 1
    """The highest-scoring poorly localized detection of a face that has no true positive."""
    LOCALIZATION = 2
    DUPLICATE = 3
    BACKGROUND = 4


# Indexed by DetectionType. A corrected detection is either ignored or a true positive.
_TRUE_POSITIVE_BITS = np.array([_ALL_BITS, _LOCALIZATION_BIT, 0, 0, 0])
_EVALUATED_BITS = _ALL_BITS - np.array([0, 0, _LOCALIZATION_BIT, _DUPLICATE_BIT, _BACKGROUND_BIT])


class ErrorAnalysis(FaceMetric):
    """Collects per-image results only, and adds no key to metrics.json.

    Args:
        threshold: The model's display threshold.
        subset_names: The face subsets to record. Only the first 24 are used.
        **options: Arguments of `torchmetrics.Metric`.
    """

    column_counts: ClassVar = {"detections": 2, "faces": 4, "images": 3}

    def __init__(self, threshold: float, subset_names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self.threshold = threshold
        self.subset_names = list(subset_names)[:_MAX_SUBSET_COUNT]

    @override
    def extract_state(self, match: Match) -> MetricState:
        gt_faces, scores = match.gt_faces, match.detections.scores
        has_exact_box = ~(gt_faces.ignore | gt_faces.approximate)
        is_evaluated = match.ignored_bits & _IOU_50_BIT == 0
        detection_types = _classify_detections(match, has_exact_box, is_evaluated)[is_evaluated]
        face_rows = stack_columns(
            np.arange(len(gt_faces)),
            mask_rows(np.sqrt(compute_areas(gt_faces.boxes)), has_exact_box),
            match.align_to_faces(scores),
            match.get_subset_bits(self.subset_names),
        )
        return (
            stack_columns(scores[is_evaluated], detection_types),
            face_rows[~gt_faces.ignore],
            stack_columns(
                np.count_nonzero(has_exact_box),
                np.count_nonzero(detection_types <= DetectionType.CORRECTABLE_LOCALIZATION),
                np.count_nonzero(scores[match.is_false_positive] >= np.float32(self.threshold)),
            ),
        )

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        return Summary()

    @override
    def build_statistics(
        self, tables: Sequence[np.ndarray], row_counts: Sequence[np.ndarray]
    ) -> list[ImageStatistic]:
        scores, detection_types = tables[0][0], tables[0][1].astype(int)
        face_counts, located_face_counts, _ = tables[2]
        names = [UNCORRECTED_AP, *map(format_corrected_ap_name, ERROR_TYPES)]
        # Correcting the missed faces removes them from the ground truth.
        counts_by_criterion = [face_counts, located_face_counts, *[face_counts] * 3]
        statistic = AveragePrecisionStatistic.from_scores(
            criteria={name: [index] for index, name in enumerate(names)},
            detection_counts=row_counts[0],
            scores=scores,
            evaluated_bits=_EVALUATED_BITS[detection_types],
            true_positive_bits=_TRUE_POSITIVE_BITS[detection_types],
            face_counts=np.column_stack(counts_by_criterion),
        )
        return [statistic]

    def build_face_outcomes(
        self, tables: Sequence[np.ndarray], row_counts: Sequence[np.ndarray]
    ) -> FaceOutcomes:
        """Return the outcome of each face. The arguments are those of `build_statistics`."""
        face_indices, sizes, scores, subset_bits = tables[1]
        return FaceOutcomes(
            face_counts=row_counts[1],
            face_indices=face_indices.astype(np.int32),
            sizes=sizes.astype(np.float32),
            scores=scores.astype(np.float32),
            subset_bits=subset_bits.astype(np.int32),
            subset_names=self.subset_names,
            display_threshold=self.threshold,
            false_positive_counts=tables[2][2].astype(np.int32),
        )


def _classify_detections(
    match: Match, has_exact_box: np.ndarray, is_evaluated: np.ndarray
) -> np.ndarray:
    """Return the (D,) `DetectionType` of each detection, by its highest IoU with an exact box."""
    is_true_positive = match.true_positive_bits & _IOU_50_BIT != 0
    detection_types = np.where(
        is_true_positive, DetectionType.TRUE_POSITIVE, DetectionType.BACKGROUND
    )
    detection_indices, face_indices = match.candidate_pairs
    iou = match.candidate_iou
    is_error = (is_evaluated & ~is_true_positive)[detection_indices]
    pairs = np.flatnonzero(is_error & has_exact_box[face_indices] & (iou >= BACKGROUND_IOU))
    if not len(pairs):
        return detection_types
    pairs = pairs[np.lexsort((-iou[pairs], detection_indices[pairs]))]
    best_pairs = pairs[np.unique(detection_indices[pairs], return_index=True)[1]]
    is_duplicate = iou[best_pairs] >= 0.5
    detection_types[detection_indices[best_pairs]] = np.where(
        is_duplicate, DetectionType.DUPLICATE, DetectionType.LOCALIZATION
    )
    is_unmatched = match.matched_detection_indices[face_indices[best_pairs]] < 0
    correctable_pairs = best_pairs[is_unmatched & ~is_duplicate]
    # Pairs are ordered by descending score, so a face's first pair has its best detection.
    first_pairs = correctable_pairs[
        np.unique(face_indices[correctable_pairs], return_index=True)[1]
    ]
    detection_types[detection_indices[first_pairs]] = DetectionType.CORRECTABLE_LOCALIZATION
    return detection_types
