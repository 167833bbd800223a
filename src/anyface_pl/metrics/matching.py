"""Matching of one image's detections to its ground-truth faces, shared by all metrics."""

from collections.abc import Mapping, Sequence

import numpy as np

from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.faces import Faces, make_missing_column

COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
APPROXIMATE_BOX_IOU = 0.2
"""The IoU from which a face with an approximate box counts as detected."""
BACKGROUND_IOU = 0.1
"""A detection whose IoU with every labeled face is below this value is a background detection."""

# Matching is solved for eleven criteria at once, one bit each: COCO's ten IoU thresholds, then
# RECALL_BIT, which requires an IoU of 0.5, or APPROXIMATE_BOX_IOU with an approximate box.
RECALL_BIT = 1 << len(COCO_IOU_THRESHOLDS)
COCO_BITS = RECALL_BIT - 1
_BITS_BY_THRESHOLD_COUNT = np.array(
    [0] + [RECALL_BIT | (1 << count) - 1 for count in range(1, len(COCO_IOU_THRESHOLDS) + 1)]
)


def compute_paired_overlaps(
    boxes: np.ndarray, other_boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare two (P, 4) arrays of xyxy boxes row by row.

    Returns:
        The (P,) IoU, and the (P,) fraction of each of `boxes` that its `other_boxes` row covers.
    """
    intersections = np.minimum(boxes, other_boxes)
    intersections[:, :2] = np.maximum(boxes[:, :2], other_boxes[:, :2])
    intersection_areas, areas, other_areas = compute_areas(
        np.array([intersections, boxes, other_boxes])
    )
    iou = intersection_areas / np.maximum(areas + other_areas - intersection_areas, 1e-9)
    return iou, intersection_areas / np.maximum(areas, 1e-9)


class Match:
    """COCO's greedy matching: by descending score, each detection matches its best unmatched face.

    An ignored face acts as a COCO crowd region: the detections that it covers are ignored.
    Matching disregards domains, which have their own metric.

    Args:
        gt_faces: The G ground-truth faces.
        detections: The D detections, in any order.
        exhaustive: Whether every face is labeled. If not, background detections are ignored.
        face_subsets: The indices in `gt_faces` of subsets such as WIDER FACE's "easy".

    Attributes:
        detections: The detections, sorted by descending score.
        candidate_pairs: (P,) detection indices and (P,) face indices of boxes within one pixel.
        candidate_boxes: The (P, 4) float64 boxes of those detections and of those faces.
        candidate_iou: (P,) IoU of each pair.
        matched_detection_indices: (G,) the detection matched to each face, or -1.
        matched_iou: (G,) the IoU of that match, or NaN.
        true_positive_bits: (D,) the criteria under which each detection matched a face.
        ignored_bits: (D,) the criteria under which each detection is ignored.
    """

    def __init__(
        self,
        gt_faces: Faces,
        detections: Faces,
        *,
        exhaustive: bool = True,
        face_subsets: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        if (detections.scores[1:] > detections.scores[:-1]).any():
            detections = detections[np.argsort(-detections.scores, kind="stable")]
        self.gt_faces, self.detections = gt_faces, detections
        self.face_subsets = face_subsets or {}
        self.candidate_pairs = _find_candidate_pairs(detections.boxes, gt_faces.boxes)
        detection_indices, face_indices = self.candidate_pairs
        self.candidate_boxes = (
            detections.boxes[detection_indices].astype(np.float64),
            gt_faces.boxes[face_indices].astype(np.float64),
        )
        iou, covered_fractions = compute_paired_overlaps(*self.candidate_boxes)
        self.candidate_iou = iou
        passed_bits = _get_passed_bits(iou)
        self.ignored_bits = np.zeros(len(detections), np.int64)
        if not exhaustive:
            self.ignored_bits[:] = RECALL_BIT | COCO_BITS
            self.ignored_bits[detection_indices[iou >= BACKGROUND_IOU]] = 0
        if has_approximate_boxes := gt_faces.approximate.any():
            approximate_bits = RECALL_BIT * (iou >= APPROXIMATE_BOX_IOU)
            passed_bits = np.where(
                gt_faces.approximate[face_indices], approximate_bits, passed_bits
            )
        if gt_faces.ignore.any():
            is_crowd = gt_faces.ignore[face_indices]
            covered_bits = _get_passed_bits(covered_fractions[is_crowd])
            np.bitwise_or.at(self.ignored_bits, detection_indices[is_crowd], covered_bits)
            passed_bits[is_crowd] = 0
        self._match_greedily(passed_bits)
        if has_approximate_boxes:
            is_approximate_match = gt_faces.approximate & (self.matched_detection_indices >= 0)
            self.ignored_bits[self.matched_detection_indices[is_approximate_match]] |= COCO_BITS
        self.ignored_bits &= ~self.true_positive_bits

    def _match_greedily(self, passed_bits: np.ndarray) -> None:
        # Few pairs pass any criterion, so a Python loop is faster than array operations. Of two
        # faces with equal IoU the later one is matched, as in pycocotools.
        detection_indices, face_indices = self.candidate_pairs
        iou = self.candidate_iou
        order = passed_bits.nonzero()[0]
        order = order[np.lexsort((-face_indices[order], -iou[order], detection_indices[order]))]
        face_count = len(self.gt_faces)
        detection_bits, face_bits = [0] * len(self.detections), [0] * face_count
        matched_indices, matched_iou = [-1] * face_count, [np.nan] * face_count
        columns = (detection_indices, face_indices, passed_bits, iou)
        candidates = zip(*(column[order].tolist() for column in columns), strict=True)
        for detection_index, face_index, pair_bits, pair_iou in candidates:
            new_bits = pair_bits & ~(detection_bits[detection_index] | face_bits[face_index])
            detection_bits[detection_index] |= new_bits
            face_bits[face_index] |= new_bits
            if new_bits & RECALL_BIT:
                matched_indices[face_index], matched_iou[face_index] = detection_index, pair_iou
        self.true_positive_bits = np.array(detection_bits, np.int64)
        self.matched_detection_indices = np.array(matched_indices, np.int64)
        self.matched_iou = np.array(matched_iou)

    @property
    def is_false_positive(self) -> np.ndarray:
        """(D,) mask of the detections that match no face and are not ignored."""
        return (self.true_positive_bits | self.ignored_bits) & RECALL_BIT == 0

    def align_to_faces(self, column: np.ndarray) -> np.ndarray:
        """Reorder a (D, ...) detection column as (G, ...), with missing values for missed faces."""
        padded_column = np.concatenate([column, make_missing_column(column, 1)])
        return padded_column[self.matched_detection_indices]

    def get_subset_bits(self, subset_names: Sequence[str]) -> list[int]:
        """Return a bitmask for each face, with bit `k` set for members of `subset_names[k]`."""
        subset_bits = [0] * len(self.gt_faces)
        for bit, name in enumerate(subset_names):
            for face_index in self.face_subsets.get(name, ()):
                subset_bits[face_index] |= 1 << bit
        return subset_bits


def _get_passed_bits(overlaps: np.ndarray) -> np.ndarray:
    return _BITS_BY_THRESHOLD_COUNT[COCO_IOU_THRESHOLDS.searchsorted(overlaps, side="right")]


def _find_candidate_pairs(
    detection_boxes: np.ndarray, gt_boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the overlapping pairs by comparisons, at a tenth of the cost of an IoU matrix."""
    x1, y1, x2, y2 = detection_boxes.T[:, :, None]
    # WIDER FACE's protocol adds one pixel to each box.
    gt_x1, gt_y1, gt_x2, gt_y2 = (gt_boxes + np.array([-1, -1, 1, 1], np.float32)).T.copy()
    is_candidate = (x1 <= gt_x2) & (x2 >= gt_x1) & (y1 <= gt_y2) & (y2 >= gt_y1)
    return np.divmod(is_candidate.ravel().nonzero()[0], max(len(gt_boxes), 1))
