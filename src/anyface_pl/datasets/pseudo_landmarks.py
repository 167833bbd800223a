"""Adding predicted five-point landmarks to an identity dataset, for aligning its crops."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import tee
from pathlib import Path

import numpy as np

from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.datasets.notes import Note
from anyface_pl.inference.image_sources import BytesSource
from anyface_pl.inference.predictor import Predictor
from anyface_pl.shards.manifest import Manifest
from anyface_pl.shards.preparation_log import PreparationLog
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.writer import DatasetEntry, write_dataset


def write_dataset_with_landmarks(
    dataset: ShardSet,
    detector: Predictor,
    output_directory: Path,
    on_progress: Callable[[], None] = lambda: None,
) -> Manifest:
    """Copy a dataset, replacing each face's box and landmarks by its highest-IoU detection's.

    Args:
        dataset: A dataset with exactly one face in each image.
        detector: A model that predicts five landmarks, or a scheme that converts to them.
        output_directory: The directory of the copy.
        on_progress: Called once for each image.

    Returns:
        The copy's manifest. `Note.MODEL_MISSED_FACE` counts the faces without landmarks.
    """
    metadata = detector.description
    scheme = metadata.labels.scheme
    has_landmarks = HUMAN_DOMAIN in metadata.trained_tasks.get("landmarks", [])
    if not (scheme and has_landmarks and FIVE.name in (scheme.name, *scheme.converts_to)):
        raise UserError(f"{metadata.name} does not predict five landmarks. Use another --model.")
    _validate_dataset(dataset, output_directory)
    log, author = PreparationLog(), f"the model {metadata.name}"

    def iter_entries() -> Iterator[DatasetEntry]:
        for split, split_info in dataset.manifest.splits.items():
            log.missing_counts[split] = split_info.missing_count
            samples, input_samples = tee(dataset.read(split))
            images = (BytesSource(image, record.name) for record, image in input_samples)
            for (record, image), detections in zip(samples, detector.predict(images), strict=True):
                face = record.faces[~record.faces.ignore][:1]
                ious = compute_pairwise_iou(face.boxes, detections.boxes)
                if ious.any():
                    detection = detections[int(ious.argmax())]
                    landmarks = scheme.convert_landmarks(detection.landmarks, FIVE)
                    face = replace(face, boxes=detection.boxes, landmarks=landmarks)
                    authors = record.labelled_by | {"boxes": author, "landmarks": author}
                    record = replace(record, labelled_by=authors)
                else:
                    shape = len(face), FIVE.landmark_count, 2
                    face = replace(face, landmarks=np.full(shape, np.nan, np.float32))
                    log.record_issue(Note.MODEL_MISSED_FACE, record.name)
                yield DatasetEntry(split, replace(record, faces=face), image)
                on_progress()

    dataset_info = replace(dataset.info, labels=replace(dataset.info.labels, scheme=FIVE))
    return write_dataset(output_directory, dataset_info, iter_entries(), log)


def _validate_dataset(dataset: ShardSet, output_directory: Path) -> None:
    location = dataset.storage.location
    if output_directory.resolve() == Path(location).resolve():
        raise UserError(
            f"--out {output_directory} is the input dataset itself, whose labels would be lost. "
            "Choose another directory."
        )
    for split, split_info in dataset.manifest.splits.items():
        if split_info.coverage.face_count != split_info.image_count:
            raise UserError(
                f"{location} has {split_info.coverage.face_count:,} faces in the "
                f"{split_info.image_count:,} images of {split}. Pass a dataset with one face in "
                "each image."
            )
