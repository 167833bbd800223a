"""Two simulated detectors whose errors are correlated within an image and between detectors.

`python -m tests.report.simulated_detectors` measures the coverage of the bootstrap interval.
"""

import numpy as np

from anyface_pl.core.faces import Faces
from anyface_pl.metrics.average_precision import AveragePrecision
from anyface_pl.metrics.matching import Match
from anyface_pl.metrics.operating_point import Recall
from anyface_pl.metrics.per_image import PerImageResults
from anyface_pl.metrics.wider import WiderAveragePrecision
from anyface_pl.report import intervals
from tests.metrics.strategies import make_box_grid

MEAN_FACE_LOGITS = (0.5, 0.9)


def simulate_image(rng):
    """Return the `Match` of each detector on one random image."""
    face_count, distractor_count = rng.geometric(0.25), rng.poisson(2)
    candidates = make_box_grid(face_count + distractor_count)
    is_face = np.arange(len(candidates)) < face_count
    shared_logits = rng.normal() * is_face + rng.normal(size=len(candidates))
    matches = []
    for mean_face_logit in MEAN_FACE_LOGITS:
        noise = 0.5 * rng.normal() + 0.5 * rng.normal(size=len(candidates))
        scores = 1 / (1 + np.exp(-(shared_logits + noise + np.where(is_face, mean_face_logit, -1))))
        detections = Faces.from_arrays(candidates.boxes, scores=scores)[scores > 0.1]
        subsets = {"hard": range(face_count)}
        matches.append(Match(candidates[is_face], detections, face_subsets=subsets))
    return matches


class SimulatedPopulation:
    """Simulated images, from which evaluation sets are sampled with replacement."""

    def __init__(self, image_count, rng):
        self.metrics = [WiderAveragePrecision(), AveragePrecision(), Recall(0.5)]
        self.states = [
            [[metric.extract_state(match) for metric in self.metrics] for match in matches]
            for matches in (simulate_image(rng) for _ in range(image_count))
        ]

    def evaluate_detector(self, detector_index, image_indices):
        """Return one detector's exact metrics and its per-image results."""
        metric_values, statistics = {}, []
        for metric_index, metric in enumerate(self.metrics):
            states = [self.states[index][detector_index][metric_index] for index in image_indices]
            tables, row_counts = metric.build_tables(states)
            metric_values |= metric.compute_summary(*tables).metrics
            statistics += metric.build_statistics(tables, row_counts)
        names = [str(index) for index in range(len(image_indices))]
        return metric_values, PerImageResults("val", "", None, names, {}, statistics, None)


def measure_coverage(metric_names, trial_count, image_count, population_size):
    """Return for each metric the fraction of intervals that contain the population's difference."""
    rng = np.random.default_rng(0)
    population = SimulatedPopulation(population_size, rng)
    population_a, population_b = (
        population.evaluate_detector(index, range(population_size))[0] for index in (0, 1)
    )
    covered_counts = dict.fromkeys(metric_names, 0)
    for _ in range(trial_count):
        image_indices = rng.integers(population_size, size=image_count)
        (metrics_a, results_a), (metrics_b, results_b) = (
            population.evaluate_detector(detector_index, image_indices) for detector_index in (0, 1)
        )
        for name in metric_names:
            differences = intervals.resample_metric(results_b, name)
            differences -= intervals.resample_metric(results_a, name)
            low, high = differences.compute_interval(metrics_b[name] - metrics_a[name])
            covered_counts[name] += low <= population_b[name] - population_a[name] <= high
    return {name: covered_count / trial_count for name, covered_count in covered_counts.items()}


if __name__ == "__main__":
    print(measure_coverage(["ap_hard", "ap50", "recall"], 400, 200, population_size=10_000))
