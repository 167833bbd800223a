import numpy as np
import pytest

from anyface_pl.report import intervals
from tests.report.simulated_detectors import SimulatedPopulation, measure_coverage


def test_bootstrap_interval_has_nominal_coverage(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 100)
    coverage = measure_coverage(["ap_hard", "recall"], 100, 80, population_size=1000)
    assert all(0.9 <= fraction <= 0.99 for fraction in coverage.values()), coverage


def test_binned_average_precision_is_close_to_exact_value():
    population = SimulatedPopulation(600, np.random.default_rng(1))
    exact_metrics, results = population.evaluate_detector(0, range(600))
    for name in ("ap_hard", "ap50", "ap"):
        actual = results.compute_values(name, np.ones((1, 600)))
        assert actual == pytest.approx([exact_metrics[name]], abs=1e-3)


def test_resamples_do_not_depend_on_chunk_size(monkeypatch):
    _, results = SimulatedPopulation(20, np.random.default_rng(2)).evaluate_detector(0, range(20))
    expected = intervals.resample_metric(results, "recall").values
    monkeypatch.setattr(intervals, "_MAX_WEIGHTS_PER_CHUNK", 20 * 300)
    assert intervals.resample_metric(results, "recall").values == pytest.approx(expected)
