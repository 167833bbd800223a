import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.metrics import verification

similarity_strategy = st.lists(st.integers(-4, 4), min_size=1, max_size=12).map(
    lambda values: np.array(values) / 4
)


@given(st.integers(1, 5000), st.integers(0, 9))
def test_calibrated_threshold_accepts_at_most_its_rate(pair_count, seed):
    impostor_similarities = np.random.default_rng(seed).normal(size=pair_count)
    calibration = verification.calibrate_thresholds(impostor_similarities)
    for rate, _ in calibration:
        accepted_count = (
            impostor_similarities > verification.interpolate_threshold(calibration, rate)
        ).sum()
        assert rate * pair_count - 1.001 <= accepted_count <= rate * pair_count
    assert verification.interpolate_threshold(calibration, 1e-9) == impostor_similarities.max()


def test_fold_threshold_is_selected_on_other_folds():
    # Each fold is separable, but the last fold requires a lower threshold.
    similarities = np.array([0.9, 0.5, 0.9, 0.5, 0.9, 0.5, 0.3, 0.1])
    is_genuine, folds = np.array([True, False] * 4), np.repeat(range(4), 2)
    accuracies = verification.compute_fold_accuracies(similarities, is_genuine, folds)
    assert accuracies.tolist() == [1, 1, 1, 0.5]


def test_roc_area_counts_ties_as_half():
    curve = verification.compute_roc(np.array([0.9, 0.5]), np.array([0.5, 0.1]))
    assert {(0, 0.5), (0.5, 1), (1, 1)} <= set(zip(curve.x, curve.y, strict=True))
    assert curve.area == pytest.approx(0.875)


@given(similarity_strategy, similarity_strategy)
def test_roc_area_is_probability_that_genuine_pair_ranks_first(
    genuine_similarities, impostor_similarities
):
    expected = np.mean((np.sign(genuine_similarities[:, None] - impostor_similarities) + 1) / 2)
    curve = verification.compute_roc(genuine_similarities, impostor_similarities)
    assert curve.area == pytest.approx(expected, abs=1e-6)
    assert (curve.x[0], curve.y[0], curve.x[-1], curve.y[-1]) == (0, 0, 1, 1)
