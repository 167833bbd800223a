"""Distillation for detectors and analysers: a teacher's predictions complete the train labels."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import tee
from typing import override

import numpy as np

from anyface_pl.core.array_cache import load_cached_array
from anyface_pl.core.label_schema import DOMAINS, LabelSchema
from anyface_pl.core.progress import track_progress
from anyface_pl.datasets.label_completion import (
    add_missing_faces,
    convert_to_labels,
    fill_missing_labels,
)
from anyface_pl.inference.image_sources import BytesSource
from anyface_pl.inference.model_loader import load
from anyface_pl.inference.model_paths import resolve_model_path
from anyface_pl.inference.predictor import Predictor
from anyface_pl.shards.manifest import LabelCoverage
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.record import Record, Sample
from anyface_pl.shards.shard_set import ShardSet

# Predictions between this fraction of the teacher's threshold and the threshold are ignored.
_UNCERTAIN_FRACTION = 0.5


def apply_teacher_labels(mixture: Mixture, teacher: str) -> list[str]:
    """Make `mixture` read train labels that `teacher` has completed.

    `mixture.datasets` is rebound, so the previous dictionary retains the evaluation labels.

    Args:
        mixture: The training data.
        teacher: Any detector that `load` accepts.

    Returns:
        A message for each training dataset, with the counts of the added labels.
    """
    model_path = resolve_model_path(teacher)
    predictor = load(model_path)
    digest = hashlib.sha256()
    for path in sorted(model_path.glob("*.pt")) or [model_path]:
        digest.update(path.read_bytes())
    labeled_datasets = {
        name: TeacherLabeledDataset(mixture.datasets[name], predictor, digest.hexdigest())
        for name in mixture.train_indices
    }
    messages = [
        f"{name}: model-labelled by {teacher}: "
        + _summarize_added_labels(mixture.datasets[name], labeled_dataset)
        for name, labeled_dataset in labeled_datasets.items()
    ]
    mixture.datasets = mixture.datasets | labeled_datasets
    return messages


def _summarize_added_labels(original_dataset: ShardSet, labeled_dataset: ShardSet) -> str:
    added_counts: dict[str, int] = {}
    for sign, dataset in ((1, labeled_dataset), (-1, original_dataset)):
        for task_counts in dataset.get_split("train").coverage.tasks.values():
            for task, count in task_counts.items():
                added_counts[task] = added_counts.get(task, 0) + sign * count
    return (
        ", ".join(f"{task} {count:,}" for task, count in added_counts.items() if count) or "nothing"
    )


class TeacherLabeledDataset(ShardSet):
    """The train split of a dataset, with the labels that it lacks predicted by a teacher.

    Each image is predicted once, without augmentation, and the labels are cached on disk.

    Args:
        dataset: The dataset. Its existing labels are never changed.
        teacher: The detector that predicts the missing labels.
        teacher_digest: Identifies the teacher's weights in the cache.
    """

    def __init__(self, dataset: ShardSet, teacher: Predictor, teacher_digest: str) -> None:
        super().__init__(dataset.storage.location, dataset.info.name)
        labels = _merge_schemas(dataset.info.labels, teacher.description.labels)
        self.info = replace(dataset.info, labels=labels, exhaustive=not dataset.info.crops)
        self._json_lines = load_cached_array(
            f"teacher_labels/{teacher_digest[:32]}-{dataset.checksum[:32]}",
            lambda: _predict_train_labels(dataset, teacher, labels),
        )
        self._line_starts = np.r_[0, np.flatnonzero(self._json_lines == ord("\n")) + 1]
        coverage = LabelCoverage(**json.loads(self._json_lines[self._line_starts[-1] :].tobytes()))
        train_split = replace(self.get_split("train"), coverage=coverage)
        self.manifest = replace(self.manifest, splits={"train": train_split})

    def _read_record(self, index: int) -> Record:
        start, end = self._line_starts[index : index + 2]
        return Record.from_json(self._json_lines[start:end].tobytes())

    @override
    def read(self, split: str, indices: Iterable[int] | None = None) -> Iterator[Sample]:
        indices = range(self.get_split(split).image_count) if indices is None else list(indices)
        for index, (record, image_bytes) in zip(indices, super().read(split, indices), strict=True):
            yield Sample(replace(record, faces=self._read_record(index).faces), image_bytes)

    @override
    def iter_records(self, split: str) -> Iterator[Record]:
        return map(self._read_record, range(self.get_split(split).image_count))


def _merge_schemas(dataset_labels: LabelSchema, teacher_labels: LabelSchema) -> LabelSchema:
    """Return the dataset's declarations, extended by those that only the teacher has."""
    attributes = {attribute.name: attribute for attribute in teacher_labels.attributes}
    attributes |= {attribute.name: attribute for attribute in dataset_labels.attributes}
    return LabelSchema(
        sorted({*dataset_labels.domains, *teacher_labels.domains}, key=DOMAINS.index),
        dataset_labels.scheme or teacher_labels.scheme,
        list(attributes.values()),
    )


def _predict_train_labels(dataset: ShardSet, teacher: Predictor, labels: LabelSchema) -> np.ndarray:
    """Return uint8 JSON lines: each train record with its completed labels, then their coverage."""
    metadata, info = teacher.description, dataset.info
    predictor = teacher.with_config(
        threshold=metadata.threshold * _UNCERTAIN_FRACTION, resize="crop" if info.crops else "long"
    )
    samples, prefetched_samples = tee(dataset.read("train"))
    predictions = predictor.predict(
        BytesSource(image, record.name) for record, image in prefetched_samples
    )
    image_count = dataset.get_split("train").image_count
    progress = track_progress(predictions, f"Labeling {info.name}", image_count)
    json_lines, coverage = bytearray(), LabelCoverage()
    for (record, _), predicted_faces in zip(samples, progress, strict=True):
        teacher_faces = convert_to_labels(predicted_faces, metadata.labels, labels)
        faces = fill_missing_labels(record.faces, teacher_faces)
        faces = add_missing_faces(faces, teacher_faces, info, metadata.threshold)
        coverage.add_faces(faces, record.face_subsets)
        json_lines += replace(record, faces=faces).to_json() + b"\n"
    return np.frombuffer(json_lines + json.dumps(asdict(coverage)).encode(), np.uint8)
