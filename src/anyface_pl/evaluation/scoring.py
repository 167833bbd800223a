"""The detection evaluator."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from anyface_pl.core.faces import Faces
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.evaluation import protocol
from anyface_pl.evaluation.metric_selection import BOX_TASKS, FALSE_POSITIVES_TASK, select_metrics
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.metrics.base import MetricState
from anyface_pl.metrics.error_analysis import ErrorAnalysis
from anyface_pl.metrics.evaluator import Evaluator
from anyface_pl.metrics.landmarks import LandmarkError
from anyface_pl.metrics.matching import Match
from anyface_pl.metrics.operating_point import FalsePositives
from anyface_pl.metrics.per_image import PerImageResults
from anyface_pl.metrics.results import Results
from anyface_pl.metrics.summary import Summary
from anyface_pl.shards.record import Record, Sample
from anyface_pl.shards.shard_set import ShardSet

if TYPE_CHECKING:
    from anyface_pl.inference.predictor import Predictor

_SORT_WINDOW_SIZE = 256
"""The number of encoded images that are buffered for sorting by aspect ratio."""


class DetectionRow(NamedTuple):
    """One image's name, subsets and groups, label sources, and each task's metric state."""

    name: str
    subsets: list[str]
    labelled_by: dict[str, str]
    states: dict[str, MetricState]


class SetScorer(Evaluator["Predictor", DetectionRow]):
    """Computes every metric that applies to one detector on one split.

    Images that the model was trained on are excluded and counted, except on the train split.

    Args:
        dataset: The dataset to evaluate on.
        split: The split to evaluate on.
        description: The model's metadata, for its trained tasks and its display threshold.
        config: Inference options that take precedence over those of the predictor. Options that
            neither sets come from `protocol.resolve_config`.
        normaliser: The landmark error's normalizer. The default is that of the dataset's scheme.
    """

    def __init__(
        self,
        dataset: ShardSet,
        split: str,
        description: ModelMetadata,
        config: InferenceConfig | None = None,
        *,
        normaliser: str | None = None,
    ) -> None:
        super().__init__(dataset, split)
        self.metadata, self.config = description, config
        coverage = dataset.get_split(split).coverage
        self.metrics = select_metrics(dataset.info, coverage, description, normaliser)
        self.exclude_seen_images(description)
        self._resolved_config: InferenceConfig | None = None
        self._evaluated_rows: list[DetectionRow] = []
        self._summaries: dict[str, Summary] = {}

    @property
    @override
    def lower_is_better(self) -> set[str]:
        return {name for metric in self.metrics.values() for name in metric.lower_is_better}

    def configure_predictor(self, predictor: Predictor) -> Predictor:
        """Return `predictor` with the resolved configuration, and store that for the protocol."""
        overrides = predictor.overrides | protocol.get_overrides(self.config or InferenceConfig())
        config = protocol.resolve_config(self.dataset.info, self.metadata, overrides)
        predictor = predictor.with_config(**asdict(config))
        self._resolved_config = predictor.config
        return predictor

    @override
    def run(self, predictor: Predictor, samples: Iterable[Sample], /) -> None:
        # Evaluating prediction files does not need to load the image decoders.
        from anyface_pl.inference.image_sources import BytesSource

        pending_samples: deque[tuple[BytesSource, Record]] = deque()

        def iter_sources() -> Iterator[BytesSource]:
            for record, image_bytes in _sort_by_aspect_ratio(self.iter_unseen_samples(samples)):
                pending_samples.append((BytesSource(image_bytes, record.name), record))
                yield pending_samples[-1][0]

        def select_matched_detections(source: object, detections: Faces) -> np.ndarray:
            """Return the matched indices, to skip the analysis of thousands of false positives."""
            record = next(
                record for pending_source, record in pending_samples if pending_source is source
            )
            indices = Match(record.faces, detections).matched_detection_indices
            return indices[indices >= 0]

        predictor = self.configure_predictor(predictor)
        for prediction in predictor.stream(
            iter_sources(), select_for_analysis=select_matched_detections
        ):
            self.update(pending_samples.popleft()[1], prediction.get_faces_or_raise())

    def update(self, record: Record, faces: Faces) -> None:
        """Add the detections `faces` for the image of `record`. Ranks do not communicate."""
        if record.name in self.seen_names:
            return
        match = Match(
            record.faces,
            faces,
            exhaustive=self.dataset.info.exhaustive,
            face_subsets=record.face_subsets,
        )
        states = {task: metric.extract_state(match) for task, metric in self.metrics.items()}
        subsets = [*record.subsets, *(f"{key}={value}" for key, value in record.groups.items())]
        self.rows.append(DetectionRow(record.name, subsets, record.labelled_by, states))

    @override
    def evaluate_rows(self, rows: list[DetectionRow]) -> Results:
        self._evaluated_rows = rows
        metric_values = self._compute_metrics(rows)
        self._summaries = summaries = self._get_summaries()
        task_scores = _get_task_scores(summaries)
        metric_values = {
            "score": float(np.mean(list(task_scores.values()) or [0])),
            **metric_values,
        }
        subset_indices = _index_subsets(rows)
        for subset, indices in subset_indices.items():
            self._compute_metrics([rows[index] for index in indices])
            for summary in self._get_summaries().values():
                metric_values |= {
                    f"{subset}/{name}": value for name, value in summary.metrics.items()
                }

        dataset_info, config = self.dataset.info, self._resolved_config
        results = self.build_results(
            metric_values,
            image_count=len(rows),
            notes=protocol.iter_protocol_notes(dataset_info, self.metadata, config, summaries),
            confusions={
                task: summary.confusion for task, summary in summaries.items() if summary.confusion
            },
        )
        label_sources = sorted({entry for row in rows for entry in row.labelled_by.items()})
        measured_tasks = [task for task, summary in summaries.items() if summary.metrics]
        results.protocol[dataset_info.name] |= {
            "parts": {subset: len(indices) for subset, indices in subset_indices.items()},
            "labelled_by": [f"{task}: {source}" for task, source in label_sources],
            "model": self.metadata.name,
            "display_threshold": self.metadata.threshold,
            "methods": {task: self.metrics[task].protocol for task in measured_tasks},
            "score": f"the mean of: {', '.join(task_scores) or 'nothing'}",
            **(protocol.describe_config(config, self.metadata) if config else {}),
        }
        if isinstance(landmark_error := self.metrics.get("landmarks"), LandmarkError):
            results.protocol[dataset_info.name]["normaliser"] = landmark_error.normalizer
        results.per_image[dataset_info.name] = self._build_per_image_results(rows, subset_indices)
        return results

    @override
    def plot(self, output_directory: Path) -> list[Path]:
        from anyface_pl.evaluation import plots  # matplotlib is slow to import.

        false_positives = [
            plots.FalsePositive(row.name, *FalsePositives.get_top_false_positive(state))
            for row in self._evaluated_rows
            if (state := row.states.get(FALSE_POSITIVES_TASK))
        ]
        return plots.write_plots(
            Path(output_directory),
            self.dataset,
            self.split,
            len(self._evaluated_rows),
            self._summaries,
            false_positives,
        )

    def _compute_metrics(self, rows: list[DetectionRow]) -> dict[str, float]:
        metric_values: dict[str, float] = {}
        for task, metric in self.metrics.items():
            metric.update(metric.concatenate_states([row.states[task] for row in rows]))
            metric_values |= {name: value.item() for name, value in metric.compute().items()}
            metric.reset()
        return metric_values

    def _get_summaries(self) -> dict[str, Summary]:
        return {task: metric.summary for task, metric in self.metrics.items()}

    def _build_per_image_results(
        self, rows: list[DetectionRow], subset_indices: dict[str, np.ndarray]
    ) -> PerImageResults:
        statistics, face_outcomes = [], None
        for task, metric in self.metrics.items():
            tables, row_counts = metric.build_tables([row.states[task] for row in rows])
            statistics += metric.build_statistics(tables, row_counts)
            if isinstance(metric, ErrorAnalysis):
                face_outcomes = metric.build_face_outcomes(tables, row_counts)
        location = self.dataset.storage.location
        return PerImageResults(
            split=self.split,
            checksum=self.dataset.checksum,
            # A URL can contain credentials.
            location=None if "://" in location else str(Path(location).resolve()),
            image_names=[row.name for row in rows],
            subset_indices=subset_indices,
            statistics=[statistic for statistic in statistics if statistic.names],
            faces=face_outcomes,
        )


def _sort_by_aspect_ratio(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Reorder `samples` within windows, because only inputs of one shape can share a batch."""
    for window in batched(samples, _SORT_WINDOW_SIZE, strict=False):
        yield from sorted(
            window, key=lambda sample: sample.record.height / max(sample.record.width, 1)
        )


def _index_subsets(rows: list[DetectionRow]) -> dict[str, np.ndarray]:
    indices_by_subset = defaultdict(list)
    for index, row in enumerate(rows):
        for subset in row.subsets:
            indices_by_subset[subset].append(index)
    return {
        subset: np.array(indices_by_subset[subset], np.int32)
        for subset in sorted(indices_by_subset)
    }


def _get_task_scores(summaries: dict[str, Summary]) -> dict[str, float]:
    scores = {
        task: summary.score for task, summary in summaries.items() if summary.score is not None
    }
    box_task = next((task for task in BOX_TASKS if task in scores), None)
    return {task: scores[task] for task in scores if task == box_task or task not in BOX_TASKS}
