"""Small prepared datasets, and metadata of models that have no network."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from anyface_pl.core.label_schema import AGE, GENDER, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.shards import writer
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.preparation_log import PreparationLog
from anyface_pl.shards.record import Record
from anyface_pl.shards.shard_set import ShardSet
from tests.metrics.strategies import make_box_grid


def encode_gradient(name):
    """Return a 256x256 PNG file whose bytes, but not pixels, depend on `name`."""
    buffer, text_chunks = io.BytesIO(), PngInfo()
    text_chunks.add_text("name", name)
    Image.radial_gradient("L").save(buffer, "PNG", pnginfo=text_chunks, compress_level=1)
    return buffer.getvalue()


def write_dataset(directory, records, *, missing_count=0, split="val", name="toy", **info_fields):
    entries = [
        writer.DatasetEntry(
            split, replace(record, width=256, height=256), encode_gradient(record.name)
        )
        for record in records
    ]
    log = PreparationLog()
    log.missing_counts[split] = missing_count
    writer.write_dataset(directory / "dataset", DatasetInfo(name, **info_fields), entries, log)
    return ShardSet(directory / "dataset")


def make_metadata(labels=None, *tasks):
    labels = labels or LabelSchema()
    trained_tasks = dict.fromkeys(("boxes", *tasks), labels.domains)
    return ModelMetadata("toy_model", {}, labels=labels, trained_tasks=trained_tasks, threshold=0.5)


FULL_LABELS = LabelSchema(["human", "animal"], FIVE, [AGE, GENDER])
FULL_METADATA = make_metadata(FULL_LABELS, "landmarks", "age", "gender")


def make_random_faces(rng, face_count, *, as_detections):
    faces = make_box_grid(
        face_count,
        scores=rng.integers(1, 5, face_count) / 5 if as_detections else np.nan,
        domain=rng.choice(FULL_LABELS.domains, face_count),
        landmarks=np.arange(10).reshape(5, 2) * 4 + rng.normal(0, 0.4, (face_count, 5, 2)),
        attributes={
            "age": rng.integers(80, size=(face_count, 1)) + np.array([0, 9]),
            "gender": rng.choice(GENDER.classes, face_count),
        },
    )
    if as_detections:
        faces.boxes[:] += rng.normal(0, 3, (face_count, 4))
        faces.attributes["age"] = faces.attributes["age"][:, 0]
    return faces


def write_multitask_dataset(directory):
    """Return a dataset with every type of label, and (record, detections) with tied scores.

    fixtures/version_1/evaluation contains the metrics of exactly these detections.
    """
    rng = np.random.default_rng(0)
    records = [
        Record(
            f"{index}.png",
            make_random_faces(rng, index % 5, as_detections=False),
            subsets=["indoor"] * (index < 8),
            groups={"light": "dim" if index % 3 else "bright"},
            face_subsets={"easy": [0][: index % 5], "hard": list(range(index % 5))},
        )
        for index in range(20)
    ]
    images = [
        (record, make_random_faces(rng, rng.integers(6), as_detections=True)) for record in records
    ]
    return write_dataset(directory, records, labels=FULL_LABELS, protocol="wider"), images


def evaluate_images(dataset, metadata, images, split="val"):
    scorer = SetScorer(dataset, split, metadata)
    for record, detections in images:
        scorer.update(record, detections)
    return scorer.compute()
