"""The analysis behind `anyface compare`: the differences of model B from model A on one split."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.metrics.error_types import ERROR_TYPES, UNCORRECTED_AP, format_corrected_ap_name
from anyface_pl.metrics.face_sizes import compute_size_masks
from anyface_pl.metrics.image_statistics import (
    AveragePrecisionStatistic,
    MeanStatistic,
    get_image_indices,
)
from anyface_pl.metrics.per_image import FaceOutcomes, PerImageResults
from anyface_pl.report.intervals import (
    Interval,
    have_same_images,
    resample_metric,
)
from anyface_pl.report.run_loader import RunSummary


class MetricDifference(NamedTuple):
    """A metric of both models, with the 95% bootstrap interval of `b - a`."""

    a: float
    b: float
    interval: Interval | None


class FaceSlice(NamedTuple):
    """The outcome on a subset of the faces. Only B detects a fixed face, only A a broken one."""

    face_count: int
    recall: MetricDifference
    fixed_count: int
    broken_count: int


class EqualizedOutcome(NamedTuple):
    """The outcome on all faces if B's threshold allows only as many false positives as A has."""

    threshold: float
    fixed_count: int
    broken_count: int


@dataclass(frozen=True)
class ComparedModel:
    """One model's results on a dataset, and the indices of the images that both models have."""

    run: RunSummary
    dataset_name: str
    image_indices: np.ndarray

    @property
    def results(self) -> PerImageResults:
        """The per-image results, which may cover more images than `image_indices`."""
        return self.run.per_image[self.dataset_name]

    @cached_property
    def faces(self) -> FaceOutcomes | None:
        """The outcomes of the faces in the shared images."""
        faces = self.results.faces
        if faces is None:
            return None
        is_shared = np.isin(get_image_indices(faces.face_counts), self.image_indices)
        return replace(
            faces,
            face_counts=faces.face_counts[self.image_indices],
            face_indices=faces.face_indices[is_shared],
            sizes=faces.sizes[is_shared],
            scores=faces.scores[is_shared],
            subset_bits=faces.subset_bits[is_shared],
            false_positive_counts=faces.false_positive_counts[self.image_indices],
        )

    def compute_ap_losses(self) -> dict[str, float]:
        """Return the AP at IoU 0.5 that correcting each type of error alone would add."""
        weights = np.zeros((1, len(self.results.image_names)))
        weights[:, self.image_indices] = 1
        uncorrected_ap = self.results.compute_values(UNCORRECTED_AP, weights)
        losses = {}
        for error_type in ERROR_TYPES:
            corrected_name = format_corrected_ap_name(error_type)
            corrected_ap = self.results.compute_values(corrected_name, weights)
            if uncorrected_ap is not None and corrected_ap is not None:
                # Without any detection near a face, no face remains once misses are removed.
                losses[error_type] = float(
                    np.nan_to_num(corrected_ap[0], nan=1) - uncorrected_ap[0]
                )
        return losses

    def find_threshold(self, max_false_positives: int) -> float | None:
        """Return the lowest matched score with at most `max_false_positives` above it, or None."""
        statistic = self.results.find_statistic(UNCORRECTED_AP)
        if not isinstance(statistic, AveragePrecisionStatistic) or self.faces is None:
            return None
        is_shared = np.isin(get_image_indices(statistic.detection_counts), self.image_indices)
        is_true_positive = statistic.true_positive_bits & 1 == 1
        false_positive_bins = np.sort(statistic.score_bins[is_shared & ~is_true_positive])
        if len(false_positive_bins) > max_false_positives:
            is_true_positive &= statistic.score_bins < false_positive_bins[max_false_positives]
        match_count = np.count_nonzero(is_shared & is_true_positive)
        # NaN, the score of a missed face, sorts last.
        descending_scores = -np.sort(-self.faces.scores[~np.isnan(self.faces.sizes)])
        return float(descending_scores[match_count - 1]) if match_count else None


@dataclass(frozen=True)
class Comparison:
    """Models A and B on the shared images of one dataset."""

    model_a: ComparedModel
    model_b: ComparedModel

    @property
    def image_names(self) -> list[str]:
        """The names of the images on which both models were evaluated."""
        return [self.model_a.results.image_names[index] for index in self.model_a.image_indices]

    @property
    def covers_all_images(self) -> bool:
        """Whether neither model was evaluated on an image that the other lacks."""
        return self.model_a.results.image_names == self.model_b.results.image_names

    def compare_metric(self, name: str) -> MetricDifference | None:
        """Compare a metric such as "ap50", or return None if a model lacks its statistic."""
        models = (self.model_a, self.model_b)
        sample_a, sample_b = (
            resample_metric(model.results, name, model.image_indices) for model in models
        )
        if sample_a is None or sample_b is None:
            return None
        value_a, value_b = float(sample_a.values[0]), float(sample_b.values[0])
        if np.isnan(value_b - value_a):
            return None
        if self.covers_all_images:
            value_a, value_b = (
                model.run.metrics[f"{model.dataset_name}/{name}"] for model in models
            )
        interval = (sample_b - sample_a).compute_interval(value_b - value_a)
        return MetricDifference(value_a, value_b, interval)

    def compare_at_equal_false_positives(self) -> EqualizedOutcome | None:
        """Compare at A's false positive count, or return None if there is no box AP."""
        faces_a, faces_b = self.model_a.faces, self.model_b.faces
        if faces_a is None or faces_b is None:
            return None
        threshold = self.model_b.find_threshold(int(faces_a.false_positive_counts.sum()))
        if threshold is None:
            return None
        changes = (faces_b.scores >= threshold).astype(int) - faces_a.is_detected
        return EqualizedOutcome(threshold, int(np.sum(changes > 0)), int(np.sum(changes < 0)))

    def compare_face_slices(self) -> dict[str, FaceSlice]:
        """Return the outcome on all faces, by size, and on each of the dataset's face subsets."""
        faces_a, faces_b = self.model_a.faces, self.model_b.faces
        if faces_a is None or faces_b is None:
            return {}
        changes = faces_b.is_detected.astype(int) - faces_a.is_detected
        # Both models have the same subsets, unless one dataset was prepared without subsets.
        labeled_faces = max(faces_a, faces_b, key=lambda faces: len(faces.subset_names))
        slices = {}
        for name, mask in _build_slice_masks(labeled_faces).items():
            if not mask.any():
                continue
            slice_changes = np.where(mask, changes, np.nan)
            statistic = MeanStatistic.from_rows("change", faces_a.face_counts, slice_changes)
            results = replace(
                self.model_a.results, image_names=self.image_names, statistics=[statistic]
            )
            bootstrap_sample = resample_metric(results, statistic.name)
            assert bootstrap_sample is not None
            recall = MetricDifference(
                float(faces_a.is_detected[mask].mean()),
                float(faces_b.is_detected[mask].mean()),
                bootstrap_sample.compute_interval(bootstrap_sample.values[0]),
            )
            fixed_count, broken_count = (int(np.sum(slice_changes == change)) for change in (1, -1))
            slices[name] = FaceSlice(int(mask.sum()), recall, fixed_count, broken_count)
        return slices


def pair_datasets(run_a: RunSummary, run_b: RunSummary) -> list[Comparison]:
    """Return a comparison for each split that both runs share, or raise `UserError`."""
    for run in (run_a, run_b):
        if not run.metrics:
            raise UserError(
                f"{run.path} has no results: its status is {run.status}. Finish the run first."
            )
        if not run.per_image:
            raise UserError(
                f"{run.path} has no per-image results, which only detector evaluations store. "
                "Create them with `anyface evaluate MODEL SHARDS --out DIR`, and compare DIR."
            )
    comparisons = []
    for name_a, results_a in run_a.per_image.items():
        for name_b, results_b in run_b.per_image.items():
            is_same_split = (
                results_a.checksum == results_b.checksum and results_a.split == results_b.split
            )
            shared_names = set(results_a.image_names) & set(results_b.image_names)
            if shared_names and (is_same_split or have_same_images(results_a, results_b)):
                indices_a, indices_b = (
                    np.flatnonzero([name in shared_names for name in results.image_names])
                    for results in (results_a, results_b)
                )
                model_a = ComparedModel(run_a, name_a, indices_a)
                comparisons.append(Comparison(model_a, ComparedModel(run_b, name_b, indices_b)))
    if not comparisons:
        raise UserError(
            f"{run_a.path} was evaluated on {_describe_datasets(run_a)}, and {run_b.path} on "
            f"{_describe_datasets(run_b)}. They share no images. Evaluate both on the same split."
        )
    return comparisons


def _describe_datasets(run: RunSummary) -> str:
    return ", ".join(
        f"{name} ({results.split}, checksum {results.checksum[:8]})"
        for name, results in run.per_image.items()
    )


def _build_slice_masks(faces: FaceOutcomes) -> dict[str, np.ndarray]:
    """Return (G,) masks. A flag such as "blur=heavy" also adds its complement, "blur=none"."""
    masks = {"all": np.ones(len(faces.sizes), bool)}
    masks |= {f"size={name}": mask for name, mask in compute_size_masks(faces.sizes).items()}
    subset_masks = {
        name: (faces.subset_bits >> bit & 1).astype(bool)
        for bit, name in enumerate(faces.subset_names)
    }
    flag_names = [name for name in subset_masks if "=" in name]
    # Nested subsets, such as easy, medium and hard, are sorted by ascending size.
    for name in sorted(subset_masks, key=lambda name: subset_masks[name].sum()):
        if name not in flag_names:
            masks[name] = subset_masks[name]
    for name in flag_names:
        complement_name = f"{name.partition('=')[0]}=none"
        masks[complement_name] = masks.get(complement_name, masks["all"]) & ~subset_masks[name]
        masks[name] = subset_masks[name]
    return masks
