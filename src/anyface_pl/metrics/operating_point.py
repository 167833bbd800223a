"""Recall and false positives at the model's display threshold."""

from typing import Any, ClassVar, override

import numpy as np

from anyface_pl.core.boxes import compute_areas
from anyface_pl.metrics.base import FaceMetric, MetricState, compute_means, mask_rows, stack_columns
from anyface_pl.metrics.face_sizes import compute_size_masks
from anyface_pl.metrics.matching import APPROXIMATE_BOX_IOU, Match
from anyface_pl.metrics.summary import Summary


class Recall(FaceMetric):
    """`recall` at `threshold`, also by face size; `found` and `mean_iou` at any score."""

    column_counts: ClassVar = {"faces": 3}

    def __init__(self, threshold: float, **options: Any) -> None:
        super().__init__(**options)
        self.threshold = np.float32(threshold)
        self.protocol = (
            "A face is matched to the highest-scoring unmatched detection with an IoU of 0.5 "
            f"({APPROXIMATE_BOX_IOU} if its box is approximate). found and mean_iou use every "
            f"detection; recall uses scores from {threshold:g}. Size is the root of the box's area."
        )

    @override
    def extract_state(self, match: Match) -> MetricState:
        gt_faces = match.gt_faces
        is_detected = match.align_to_faces(match.detections.scores) >= self.threshold
        # An approximate box has no meaningful size or IoU.
        areas = mask_rows(compute_areas(gt_faces.boxes), ~gt_faces.approximate)
        return (stack_columns(areas, match.matched_iou, is_detected)[~gt_faces.ignore],)

    @override
    def compute_row_values(self, table: np.ndarray) -> dict[str, np.ndarray]:
        areas, iou, is_detected = table
        row_values = {
            "recall": is_detected,
            "found": ~np.isnan(iou),
            "mean_iou": mask_rows(iou, ~np.isnan(areas)),
        }
        for size_range, is_in_range in compute_size_masks(np.sqrt(areas)).items():
            row_values[f"recall_{size_range}"] = mask_rows(is_detected, is_in_range)
        return row_values

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        details = compute_means(self.compute_row_values(tables[0]))
        main_names = [name for name in details if name in ("recall", "found")]
        metrics: dict[str, float] = {name: details.pop(name) for name in main_names}
        return Summary(metrics, details, score=metrics.get("recall"))


class FalsePositives(FaceMetric):
    """`false_positives_per_image` and the fraction `false_positive_images`, at `threshold`."""

    column_counts: ClassVar = {"images": 6}
    lower_is_better = frozenset({"false_positives_per_image", "false_positive_images"})

    def __init__(self, threshold: float, **options: Any) -> None:
        super().__init__(**options)
        self.threshold = np.float32(threshold)
        self.protocol = (
            f"Detections with a score from {threshold:g} that match no face, duplicates included. "
            "Those that lie half or more on an ignored face are excluded."
        )

    @override
    def extract_state(self, match: Match) -> MetricState:
        indices = match.is_false_positive.nonzero()[0]
        scores = match.detections.scores[indices]
        top_score_and_box = [np.nan] * 5
        if len(indices):
            top_score_and_box = [scores[0], *match.detections.boxes[indices[0]].tolist()]
        return (stack_columns(np.count_nonzero(scores >= self.threshold), *top_score_and_box),)

    @override
    def compute_row_values(self, table: np.ndarray) -> dict[str, np.ndarray]:
        return {"false_positives_per_image": table[0], "false_positive_images": table[0] > 0}

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        false_positive_counts = tables[0][0]
        score = float(np.mean(false_positive_counts == 0)) if len(false_positive_counts) else None
        return Summary(compute_means(self.compute_row_values(tables[0])), score=score)

    @staticmethod
    def get_top_false_positive(state: MetricState) -> tuple[float, np.ndarray]:
        """Return the highest score (NaN if there is none) and its box from one image's state."""
        row = state[0][0]
        return float(row[1]), row[2:]
