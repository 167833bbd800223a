import pytest

from anyface_pl.core.faces import Faces
from anyface_pl.metrics.operating_point import FalsePositives, Recall
from tests.metrics.strategies import compute_metric, make_box_grid


def test_recall_uses_display_threshold_and_size_ranges():
    gt_faces = Faces.from_arrays(
        [[0, 0, 10, 10], [20, 0, 30, 10], [0, 50, 40, 90], [0, 100, 300, 400], [50, 0, 60, 10]],
        ignore=[False] * 4 + [True],
    )
    detections = Faces.from_arrays(
        [[0, 0, 10, 10], [20, 0, 30, 10], [0, 50, 40, 80]], scores=[0.1, 0.7, 0.9]
    )
    assert compute_metric(Recall(0.7), (gt_faces, detections)) == pytest.approx(
        {
            "recall": 2 / 4,
            "found": 3 / 4,
            "mean_iou": (1 + 1 + 0.75) / 3,
            "recall_under_16px": 1 / 2,
            "recall_32_to_96px": 1,
            "recall_from_256px": 0,
        }
    )


def test_approximate_box_is_matched_at_lower_iou_and_has_no_size_or_iou():
    detections = Faces.from_arrays([10, 0, 30, 20], scores=0.9)
    assert compute_metric(Recall(0.5), (make_box_grid(1), detections))["found"] == 0
    assert compute_metric(Recall(0.5), (make_box_grid(1, approximate=True), detections)) == {
        "recall": 1,
        "found": 1,
    }


def test_false_positives_include_duplicates_but_not_low_scores_or_ignored_faces():
    gt_faces = make_box_grid(2, ignore=[False, True])
    detections = Faces.from_arrays(
        [
            gt_faces.boxes[0],
            gt_faces.boxes[0],
            gt_faces.boxes[1],
            [90, 90, 99, 99],
            [70, 70, 80, 80],
        ],
        scores=[0.9, 0.8, 0.9, 0.6, 0.1],
    )
    assert compute_metric(
        FalsePositives(0.5), (gt_faces, detections), (Faces.from_arrays(), Faces.from_arrays())
    ) == {
        "false_positives_per_image": 1,
        "false_positive_images": 0.5,
    }
