"""Metrics of declared attributes and of the domain, with their best constant predictions."""

from collections.abc import Sequence
from typing import Any, ClassVar, override

import numpy as np

from anyface_pl.core.faces import Faces, get_presence_mask
from anyface_pl.core.label_schema import AGE, DOMAINS
from anyface_pl.metrics.base import (
    FaceMetric,
    MetricState,
    compute_means,
    convert_errors_to_scores,
    mask_rows,
    stack_columns,
)
from anyface_pl.metrics.image_statistics import ImageStatistic, MeanStatistic
from anyface_pl.metrics.matching import Match
from anyface_pl.metrics.summary import ConfusionMatrix, Summary


class _AttributeMetric(FaceMetric):
    """Evaluates the faces of `domains` that have a label for the attribute `name`."""

    def __init__(self, name: str, domains: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self.name, self.domains = name, set(domains)

    def _get_column(self, faces: Faces) -> np.ndarray | None:
        return faces.attributes.get(self.name)

    def _get_labels_and_predictions(self, match: Match) -> tuple[np.ndarray, np.ndarray]:
        labels, predictions = self._get_column(match.gt_faces), self._get_column(match.detections)
        if labels is None:
            return np.empty(0), np.empty(0)
        is_evaluated = get_presence_mask(labels) & ~match.gt_faces.ignore
        is_evaluated &= np.array([domain in self.domains for domain in match.gt_faces.domain], bool)
        if predictions is None:
            return labels[is_evaluated], np.full(np.count_nonzero(is_evaluated), None)
        return labels[is_evaluated], match.align_to_faces(predictions)[is_evaluated]


class NumericError(_AttributeMetric):
    """`<name>_mae` and `<name>_missed`, and `<name>_interval_accuracy` for interval labels.

    Args:
        name: The attribute's name.
        value_range: The width of the declared range. An error of `value_range / 4` scores 0.
        domains: The domains to evaluate.
        **options: Arguments of `torchmetrics.Metric`.
    """

    column_counts: ClassVar = {"faces": 3}
    protocol = (
        "mae is the distance to the labeled value or interval, over the matched faces; missed is "
        "the fraction of the others. interval_accuracy is over the faces labeled with an interval, "
        "counts a missed face as wrong, and rounds ages to whole years."
    )

    def __init__(
        self, name: str, value_range: float, domains: Sequence[str] = DOMAINS, **options: Any
    ) -> None:
        super().__init__(name, domains, **options)
        self.value_range = value_range or 1.0
        self.lower_is_better = frozenset({f"{name}_mae", f"{name}_mae_constant", f"{name}_missed"})

    @override
    def extract_state(self, match: Match) -> MetricState:
        labels, predictions = self._get_labels_and_predictions(match)
        return (stack_columns(*labels.reshape(-1, 2).T, predictions),)

    @override
    def compute_row_values(self, table: np.ndarray) -> dict[str, np.ndarray]:
        low, high, predictions = table
        is_matched = ~np.isnan(predictions)
        # The summed distance to intervals is minimal at the median of all their endpoints.
        best_constant = np.median([low[is_matched], high[is_matched]]) if is_matched.any() else 0.0
        constant_errors = np.abs(best_constant - np.clip(best_constant, low, high))
        # Without rounding, an age of 9.5 would belong to neither 3-9 nor 10-19.
        rounded_predictions = predictions.round() if self.name == AGE.name else predictions
        is_in_interval = (low <= rounded_predictions) & (rounded_predictions <= high)
        return {
            f"{self.name}_mae": np.abs(predictions - predictions.clip(low, high)),
            f"{self.name}_mae_constant": mask_rows(constant_errors, is_matched),
            f"{self.name}_missed": ~is_matched,
            f"{self.name}_interval_accuracy": mask_rows(is_in_interval, low < high),
        }

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        low, high, _ = tables[0]
        if not len(low):
            return Summary()
        row_values = self.compute_row_values(tables[0])
        metrics = compute_means(row_values)
        if (is_interval := low < high).any():
            starts, ends = np.sort(low[is_interval]), np.sort(high[is_interval])
            # The optimal constant is at the start of an interval.
            coverage_counts = starts.searchsorted(starts, side="right") - ends.searchsorted(starts)
            best_accuracy = float(coverage_counts.max() / len(starts))
            metrics[f"{self.name}_interval_accuracy_constant"] = best_accuracy
        scores = convert_errors_to_scores(row_values[f"{self.name}_mae"], self.value_range / 4)
        return Summary(metrics, score=float(scores.mean()))


class ClassAccuracy(_AttributeMetric):
    """`<name>_accuracy`, also for each class and as their mean, and the confusion matrix.

    Args:
        name: The attribute's name.
        classes: Every class that occurs in the labels or in the predictions.
        domains: The domains to evaluate.
        **options: Arguments of `torchmetrics.Metric`.
    """

    column_counts: ClassVar = {"faces": 2}
    protocol = "A missed face counts as wrong. class_mean is over the classes that occur."
    counts_missed_as_wrong = True

    def __init__(
        self, name: str, classes: Sequence[str], domains: Sequence[str] = DOMAINS, **options: Any
    ) -> None:
        super().__init__(name, domains, **options)
        self.classes = list(classes)
        self.class_indices = {label: index for index, label in enumerate([*classes, None])}
        self.lower_is_better = frozenset({f"{name}_missed"})

    @override
    def extract_state(self, match: Match) -> MetricState:
        columns = self._get_labels_and_predictions(match)
        indices = ([self.class_indices[label] for label in column] for column in columns)
        return (stack_columns(*indices),)

    @override
    def compute_summary(self, *tables: np.ndarray) -> Summary:
        name, classes = self.name, self.classes
        confusion_counts = np.zeros((len(classes), len(classes) + 1), np.int64)
        np.add.at(confusion_counts, tuple(tables[0].astype(np.int64)), 1)
        if not confusion_counts.any():
            return Summary()
        class_indices = np.flatnonzero(confusion_counts.any(axis=1))
        confusion = ConfusionMatrix(
            [classes[class_index] for class_index in class_indices],
            [*classes, "(missed)"],
            confusion_counts[class_indices].tolist(),
        )
        missed_fraction = {
            f"{name}_missed": float(confusion_counts[:, -1].sum() / confusion_counts.sum())
        }
        correct_counts = confusion_counts.diagonal()
        # The score always counts a missed face as wrong. Otherwise one detection could score 1.
        score = float(
            (correct_counts[class_indices] / confusion_counts[class_indices].sum(axis=1)).mean()
        )
        class_totals = (
            confusion_counts if self.counts_missed_as_wrong else confusion_counts[:, :-1]
        ).sum(axis=1)
        if not class_totals.any():
            return Summary(missed_fraction, score=score, confusion=confusion)
        class_accuracies = {
            f"{name}_accuracy_of_{classes[class_index]}": float(
                correct_counts[class_index] / class_totals[class_index]
            )
            for class_index in np.flatnonzero(class_totals)
        }
        metrics = {
            f"{name}_accuracy": float(correct_counts.sum() / class_totals.sum()),
            f"{name}_accuracy_constant": float(class_totals.max() / class_totals.sum()),
            f"{name}_class_mean": float(np.mean(list(class_accuracies.values()))),
            f"{name}_class_mean_constant": 1 / len(class_accuracies),
            **missed_fraction,
        }
        return Summary(metrics, class_accuracies, score=score, confusion=confusion)

    @override
    def build_statistics(
        self, tables: Sequence[np.ndarray], row_counts: Sequence[np.ndarray]
    ) -> list[ImageStatistic]:
        labels, predictions = tables[0]
        is_missed = predictions == self.class_indices[None]
        is_correct = mask_rows(labels == predictions, ~is_missed | self.counts_missed_as_wrong)
        return [
            MeanStatistic.from_rows(f"{self.name}_accuracy", row_counts[0], is_correct),
            MeanStatistic.from_rows(f"{self.name}_class_mean", row_counts[0], is_correct, labels),
            MeanStatistic.from_rows(f"{self.name}_missed", row_counts[0], is_missed),
        ]


class DomainAccuracy(ClassAccuracy):
    """`domain_accuracy` and `domain_missed`, for the classes human, animal and cartoon."""

    protocol = "Accuracy is over the matched faces; missed is the fraction of the others."
    counts_missed_as_wrong = False

    def __init__(self, domains: Sequence[str] = DOMAINS, **options: Any) -> None:
        super().__init__("domain", DOMAINS, domains, **options)

    @override
    def _get_column(self, faces: Faces) -> np.ndarray:
        return faces.domain
