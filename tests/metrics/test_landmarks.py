import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import COFW29, FIVE, IBUG68, LandmarkScheme
from anyface_pl.metrics.landmarks import LandmarkError, find_common_scheme
from tests.metrics.strategies import compute_metric, make_box_grid

LANDMARKS = np.array([[0, 0], [10, 0], [5, 5], [2, 9], [8, 9]], np.float32)
ALL_TRAINED_LANDMARKS = {"human": range(5)}


def test_missed_faces_count_as_failures():
    gt_faces = make_box_grid(4, landmarks=[LANDMARKS] * 4)
    shifts = np.array([[0, 0.2], [0.3, 0.4], [2, 0]])[:, None]
    detections = make_box_grid(3, scores=0.9, landmarks=LANDMARKS + shifts)
    assert compute_metric(
        LandmarkError(FIVE, FIVE, ALL_TRAINED_LANDMARKS), (gt_faces, detections)
    ) == pytest.approx(
        {
            "nme": (0.02 + 0.05 + 0.2) / 3,
            "landmarks_missed": 1 / 4,
            "failure_rate": 2 / 4,
            "auc": (0.8 + 0.5) / 4,
        },
        abs=1e-6,
    )


def test_nme_is_omitted_without_matches():
    metrics = compute_metric(
        LandmarkError(FIVE, FIVE, ALL_TRAINED_LANDMARKS),
        (make_box_grid(1, landmarks=[LANDMARKS]), Faces.from_arrays()),
    )
    assert metrics == {"landmarks_missed": 1, "failure_rate": 1, "auc": 0}


def test_only_labeled_and_trained_landmarks_and_domains_are_evaluated():
    gt_landmarks = LANDMARKS.copy()
    gt_landmarks[2] = np.nan
    gt_faces = make_box_grid(2, landmarks=[gt_landmarks] * 2, domain=["human", "animal"])
    offsets = np.array([[1, 0], [1, 0], [50, 0], [1, 0], [np.nan, np.nan]])
    detections = make_box_grid(1, scores=0.9, landmarks=[LANDMARKS + offsets])
    metrics = compute_metric(
        LandmarkError(FIVE, FIVE, {"human": [0, 1, 2, 3]}), (gt_faces, detections)
    )
    assert (metrics["nme"], metrics["landmarks_missed"]) == pytest.approx((0.1, 0))


@pytest.mark.parametrize(
    ("normalizer", "expected_distance"),
    [(None, 9), ("inner_corners", 3), ("pupils", 6), ("box", 20)],
)
def test_normalizer_is_measured_in_dataset_scheme(normalizer, expected_distance):
    landmarks = np.column_stack([np.arange(68), np.zeros(68)])[None]
    detections = make_box_grid(
        1, scores=0.9, landmarks=IBUG68.convert_landmarks(landmarks, FIVE) + np.array([0, 1])
    )
    metric = LandmarkError(IBUG68, FIVE, ALL_TRAINED_LANDMARKS, normalizer)
    assert compute_metric(metric, (make_box_grid(1, landmarks=landmarks), detections))[
        "nme"
    ] == pytest.approx(1 / expected_distance)
    assert (normalizer or "outer_corners") in metric.protocol


def test_68_landmark_model_is_evaluated_on_five_landmark_labels():
    landmarks = np.column_stack([np.arange(68), np.zeros(68)])[None]
    gt_faces = make_box_grid(1, landmarks=IBUG68.convert_landmarks(landmarks, FIVE))
    detections = make_box_grid(1, scores=0.9, landmarks=landmarks + np.array([0, 3]))
    metric = LandmarkError(FIVE, IBUG68, {"human": range(68)})
    assert compute_metric(metric, (gt_faces, detections))["nme"] == pytest.approx(3 / 6)


def test_face_without_normalizer_is_excluded_and_counted():
    landmarks_without_eye = LANDMARKS.copy()
    landmarks_without_eye[0] = np.nan
    metric = LandmarkError(FIVE, FIVE, ALL_TRAINED_LANDMARKS)
    detections = make_box_grid(2, scores=0.9, landmarks=[LANDMARKS, LANDMARKS + 5])
    assert (
        compute_metric(
            metric, (make_box_grid(2, landmarks=[LANDMARKS, landmarks_without_eye]), detections)
        )["nme"]
        == 0
    )
    assert "exclude 1 faces" in metric.summary.notes[0]


def test_schemes_match_by_name_and_not_by_landmark_count():
    assert find_common_scheme(COFW29, IBUG68) == FIVE
    assert find_common_scheme(LandmarkScheme("other", 5), FIVE) is None
    with pytest.raises(UserError, match="Choose from pupils, box"):
        LandmarkError(FIVE, FIVE, ALL_TRAINED_LANDMARKS, "outer_corners")
