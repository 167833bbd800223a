"""COCO's average precision, with no limit on the number of detections."""

from collections.abc import Sequence
from typing import ClassVar, override

import numpy as np

from anyface_pl.metrics.base import FaceMetric, MetricState, stack_columns
from anyface_pl.metrics.image_statistics import AveragePrecisionStatistic, ImageStatistic
from anyface_pl.metrics.matching import COCO_BITS, COCO_IOU_THRESHOLDS, Match
from anyface_pl.metrics.precision_recall import (
    COCO_RECALLS,
    compute_precision_envelope,
    sample_precision,
)
from anyface_pl.metrics.summary import Curve, Summary

_IOU_50_INDEX, _IOU_75_INDEX = 0, 5
_ALL_IOU_INDICES = list(range(len(COCO_IOU_THRESHOLDS)))


class AveragePrecision(FaceMetric):
    """`ap50`, `ap75` and `ap` over the faces that have an exact box.

    Among detections with equal scores, those of the earlier image rank first.
    """

    column_counts: ClassVar = {"detections": 3, "face_counts": 1}
    protocol = (
        "COCO: 101 recall points; ap is the mean over IoU 0.5 to 0.95. No limit on detections. "
        "All domains are one class. Ignored faces act as crowd regions."
    )

    @override
    def extract_state(self, match: Match) -> MetricState:
        face_count = np.count_nonzero(~(match.gt_faces.ignore | match.gt_faces.approximate))
        return (
            stack_columns(match.detections.scores, match.true_positive_bits, match.ignored_bits),
            stack_columns(face_count),
        )

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        detections, face_count = tables[0], tables[1].sum()
        if not face_count:
            return Summary()
        ranking = np.argsort(-detections[0], kind="stable")
        true_positive_bits, ignored_bits = detections[1:].astype(np.int16)[:, ranking]
        curves = []
        for iou_index in _ALL_IOU_INDICES:
            bit = 1 << iou_index
            is_true_positive = true_positive_bits[ignored_bits & bit == 0] & bit
            ranks = np.flatnonzero(is_true_positive) + 1
            true_positive_counts = np.arange(1, len(ranks) + 1)
            precision = sample_precision(
                true_positive_counts / face_count,
                compute_precision_envelope(true_positive_counts / ranks),
            )
            curves.append(Curve(COCO_RECALLS, precision, float(precision.mean())))
        mean_area = float(np.mean([curve.area for curve in curves]))
        return Summary(
            metrics={"ap50": curves[_IOU_50_INDEX].area, "ap": mean_area},
            details={"ap75": curves[_IOU_75_INDEX].area},
            score=curves[_IOU_50_INDEX].area,
            precision_recall={"IoU 0.5": curves[_IOU_50_INDEX], "IoU 0.75": curves[_IOU_75_INDEX]},
        )

    @override
    def build_statistics(
        self, tables: Sequence[np.ndarray], row_counts: Sequence[np.ndarray]
    ) -> list[ImageStatistic]:
        true_positive_bits, ignored_bits = tables[0][1:].astype(np.int16)
        statistic = AveragePrecisionStatistic.from_scores(
            criteria={"ap50": [_IOU_50_INDEX], "ap75": [_IOU_75_INDEX], "ap": _ALL_IOU_INDICES},
            detection_counts=row_counts[0],
            scores=tables[0][0],
            evaluated_bits=~ignored_bits & COCO_BITS,
            true_positive_bits=true_positive_bits & COCO_BITS,
            face_counts=tables[1].T.repeat(len(_ALL_IOU_INDICES), axis=1),
        )
        return [statistic]
