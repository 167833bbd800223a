import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.metrics.attributes import ClassAccuracy, DomainAccuracy, NumericError
from tests.metrics.strategies import compute_metric, make_box_grid


def test_age_error_is_distance_to_interval_over_matched_faces():
    ages = [[30, 30], [3, 9], [10, 19], [np.nan, np.nan], [20, 29]]
    gt_faces = make_box_grid(5, attributes={"age": ages})
    detections = make_box_grid(4, scores=0.9, attributes={"age": [34, 9.25, 25, 99]})
    assert compute_metric(NumericError("age", 100), (gt_faces, detections)) == pytest.approx(
        {
            "age_mae": (4 + 0.25 + 6) / 3,
            "age_mae_constant": 21 / 3,
            "age_missed": 1 / 4,
            "age_interval_accuracy": 1 / 3,
            "age_interval_accuracy_constant": 1 / 3,
        }
    )


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 5)), min_size=1, max_size=8))
def test_reported_constant_is_best_of_all_constant_predictions(intervals):
    gt_faces = make_box_grid(
        len(intervals), attributes={"age": [[low, low + width] for low, width in intervals]}
    )
    metrics_by_constant = [
        compute_metric(
            NumericError("age", 100),
            (
                gt_faces,
                make_box_grid(len(intervals), scores=1, attributes={"age": [age] * len(intervals)}),
            ),
        )
        for age in range(18)
    ]
    best_error = min(metrics["age_mae"] for metrics in metrics_by_constant)
    assert best_error == pytest.approx(metrics_by_constant[0]["age_mae_constant"])
    best_accuracy = max(metrics["age_interval_accuracy"] for metrics in metrics_by_constant)
    assert best_accuracy == pytest.approx(metrics_by_constant[0]["age_interval_accuracy_constant"])


def test_missed_face_is_incorrect_and_unlabeled_or_ignored_faces_are_excluded():
    labels = ["sad", "sad", "calm", None, "calm", "sad"]
    gt_faces = make_box_grid(6, attributes={"mood": labels}, ignore=[False] * 4 + [True, False])
    detections = make_box_grid(
        5, scores=0.9, attributes={"mood": ["sad", "glad", "calm", "sad", "sad"]}
    )
    metric = ClassAccuracy("mood", ["calm", "sad", "glad"])
    assert compute_metric(metric, (gt_faces, detections)) == pytest.approx(
        {
            "mood_accuracy": 2 / 4,
            "mood_accuracy_constant": 3 / 4,
            "mood_class_mean": (1 + 1 / 3) / 2,
            "mood_class_mean_constant": 1 / 2,
            "mood_missed": 1 / 4,
            "mood_accuracy_of_calm": 1,
            "mood_accuracy_of_sad": 1 / 3,
        }
    )
    assert metric.summary.confusion.counts == [[1, 0, 0, 0], [0, 1, 1, 1]]


def test_face_is_assigned_attribute_of_highest_scoring_detection():
    detections = make_box_grid(1, attributes={"mood": ["sad"]})[[0, 0]]
    detections.scores[:], detections.attributes["mood"][1] = [0.3, 0.9], "calm"
    detections.boxes[1] += 2
    gt_faces = make_box_grid(1, attributes={"mood": ["calm"]})
    assert (
        compute_metric(ClassAccuracy("mood", ["calm", "sad"]), (gt_faces, detections))[
            "mood_accuracy"
        ]
        == 1
    )


def test_domain_accuracy_is_over_matched_faces():
    gt_faces = make_box_grid(3, domain=["human", "animal", "animal"])
    metric_values = compute_metric(
        metric := DomainAccuracy(), (gt_faces, make_box_grid(2, scores=0.9))
    )
    assert (metric_values["domain_accuracy"], metric_values["domain_missed"]) == pytest.approx(
        (1 / 2, 1 / 3)
    )
    metric.reset()
    assert (
        compute_metric(metric, (make_box_grid(4), make_box_grid(1, scores=0.9)))["domain_accuracy"]
        == 1
    )
    assert metric.summary.score == 1 / 4
