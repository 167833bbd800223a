"""The official protocol of WIDER FACE (Yang, Luo, Loy and Tang, 2016)."""

from collections.abc import Sequence
from typing import ClassVar, override

import numpy as np

from anyface_pl.metrics.base import FaceMetric, MetricState, stack_columns
from anyface_pl.metrics.image_statistics import AveragePrecisionStatistic, ImageStatistic
from anyface_pl.metrics.matching import Match, compute_paired_overlaps
from anyface_pl.metrics.precision_recall import compute_precision_envelope, integrate_precision
from anyface_pl.metrics.summary import Curve, Summary

SUBSETS = ("easy", "medium", "hard")

_SCORE_THRESHOLDS = 1 - np.arange(1, 1001) / 1000
_ONE_PIXEL = np.array([0, 0, 1, 1])
_ALL_SUBSET_BITS = (1 << len(SUBSETS)) - 1


class WiderAveragePrecision(FaceMetric):
    """`ap_easy`, `ap_medium` and `ap_hard`, from the `face_subsets` of each `Match`.

    Unlike in COCO, a detection is assigned to its best face even if that face is already matched.
    Only the subsets determine which faces are evaluated, regardless of their ignore flags.
    """

    column_counts: ClassVar = {"detections": 3, "face_counts": len(SUBSETS)}
    protocol = (
        "Official WIDER FACE: scores min-max normalized over the evaluated images, IoU of 0.5 with "
        "one pixel added, 1,000 thresholds, all-point AP. No limit on detections."
    )

    @override
    def extract_state(self, match: Match) -> MetricState:
        iou, _ = compute_paired_overlaps(*(boxes + _ONE_PIXEL for boxes in match.candidate_boxes))
        pair_indices = (iou >= 0.5).nonzero()[0]
        detection_indices, face_indices = (column[pair_indices] for column in match.candidate_pairs)
        order = np.lexsort((-iou[pair_indices], detection_indices))

        # Each integer is a bitmask over `SUBSETS`.
        subset_bits = match.get_subset_bits(SUBSETS)
        unmatched_bits = subset_bits.copy()
        evaluated_bits = [_ALL_SUBSET_BITS] * len(match.detections)
        true_positive_bits = [0] * len(match.detections)
        previous_index = -1
        pairs = zip(detection_indices[order].tolist(), face_indices[order].tolist(), strict=True)
        for detection_index, face_index in pairs:
            if detection_index != previous_index:  # A detection's first pair has its highest IoU.
                evaluated_bits[detection_index] = subset_bits[face_index]
                true_positive_bits[detection_index] = unmatched_bits[face_index]
                unmatched_bits[face_index] = 0
                previous_index = detection_index
        return (
            stack_columns(match.detections.scores, evaluated_bits, true_positive_bits),
            stack_columns(*(len(match.face_subsets.get(name, ())) for name in SUBSETS)),
        )

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        detections, face_counts = tables[0], tables[1].sum(axis=1)
        score_bins = _compute_score_bins(detections[0])
        bit_columns = detections[1:].astype(np.int8)
        curves = {}
        for subset_index in np.flatnonzero(face_counts):
            evaluated_counts, true_positive_counts = (
                np.bincount(score_bins, bits >> subset_index & 1, len(_SCORE_THRESHOLDS)).cumsum()
                for bits in bit_columns
            )
            recall = true_positive_counts / face_counts[subset_index]
            precision = true_positive_counts / np.maximum(evaluated_counts, 1)
            precision = compute_precision_envelope(precision)
            area = integrate_precision(recall, precision)
            curves[SUBSETS[subset_index]] = Curve(recall, precision, area)
        metrics = {f"ap_{name}": curve.area for name, curve in curves.items()}
        score = float(np.mean(list(metrics.values()))) if metrics else None
        return Summary(metrics, score=score, precision_recall=curves)

    @override
    def build_statistics(
        self, tables: Sequence[np.ndarray], row_counts: Sequence[np.ndarray]
    ) -> list[ImageStatistic]:
        scores, evaluated_bits, true_positive_bits = tables[0]
        statistic = AveragePrecisionStatistic(
            criteria={f"ap_{name}": [index] for index, name in enumerate(SUBSETS)},
            detection_counts=row_counts[0],
            score_bins=_compute_score_bins(scores).astype(np.uint16),
            evaluated_bits=evaluated_bits.astype(np.uint8),
            true_positive_bits=true_positive_bits.astype(np.uint8),
            face_counts=tables[1].T.astype(np.int32),
            uses_coco_recalls=False,
        )
        return [statistic]


def _compute_score_bins(scores: np.ndarray) -> np.ndarray:
    """Return the index of the first of `_SCORE_THRESHOLDS` that each normalized score reaches."""
    # Scores written with few decimals often equal a threshold exactly. Rounding restores the
    # written value, which float32 only approximates.
    scores = scores.round(7)
    score_range = np.ptp(scores) if len(scores) else 0
    normalized_scores = (
        (scores - scores.min()) / score_range if score_range else np.ones_like(scores)
    )
    return np.searchsorted(-_SCORE_THRESHOLDS, -normalized_scores)
