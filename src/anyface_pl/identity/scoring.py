"""Evaluation of a gate or an embedder on one split of a prepared dataset."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from anyface_pl.augment.face_crops import decode_for_crops
from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import DOMAINS, HUMAN_DOMAIN
from anyface_pl.core.progress import track_progress
from anyface_pl.identity.embedder import (
    BATCH_SIZE,
    STORED_CROP_SIZE,
    Calibration,
    Embedder,
    load_embedder,
)
from anyface_pl.identity.face_crops import extract_aligned_crop, filter_usable_faces
from anyface_pl.identity.gate import (
    MIN_FACE_SIZE,
    Gate,
    extract_square_crop,
    is_gate_checkpoint,
    load_gate,
)
from anyface_pl.metrics import verification
from anyface_pl.metrics.evaluator import Evaluator
from anyface_pl.metrics.results import Results
from anyface_pl.metrics.summary import ConfusionMatrix, Curve
from anyface_pl.shards.index import PERSON_COLUMN, get_person_mask
from anyface_pl.shards.record import Sample
from anyface_pl.shards.shard_set import ShardSet

NO_LANDMARKS_NOTE = (
    "The dataset has no landmarks, so faces are cropped by their boxes. `anyface align` adds them."
)
# Comparing all pairs takes quadratic memory, and a few frequent people would dominate the pairs.
_MAX_IMAGES, _MAX_IMAGES_PER_PERSON = 6000, 8


class GateRow(NamedTuple):
    """An image's name, and the labeled and predicted domain of each of its faces."""

    name: str
    domain_pairs: list[tuple[str, str]]


class GateEvaluator(Evaluator[Gate, GateRow]):
    """Measures domain accuracy on ground-truth boxes."""

    def __init__(self, dataset: ShardSet, split: str) -> None:
        super().__init__(dataset, split)
        self._gate_domains: list[str] = []

    @property
    @override
    def lower_is_better(self) -> Collection[str]:
        return {"real_rejected", *(f"{domain}_accepted" for domain in DOMAINS)}

    @override
    def run(self, model: Gate, samples: Iterable[Sample]) -> None:
        self._gate_domains, crop_size = model.metadata.labels.domains, model.metadata.size
        for batch in batched(samples, BATCH_SIZE):  # noqa: B911
            targets = [filter_usable_faces(sample.record.faces) for sample in batch]
            crops = []
            for sample, faces in zip(batch, targets, strict=True):
                if len(faces):
                    image, faces = decode_for_crops(sample, faces, crop_size)
                    crops += [extract_square_crop(image, box, crop_size) for box in faces.boxes]
            predictions = iter(model.classify_crops(crops))
            for sample, faces in zip(batch, targets, strict=True):
                domain_pairs = [(domain, next(predictions)) for domain in faces.domain]
                self.rows.append(GateRow(sample.record.name, domain_pairs))

    @override
    def evaluate_rows(self, rows: list[GateRow]) -> Results:
        pair_counts = Counter(pair for row in rows for pair in row.domain_pairs)
        label_counts = Counter(label for label, _ in pair_counts.elements())
        metrics: dict[str, float] = {"faces": pair_counts.total()}
        if label_counts:
            correct_counts = np.array([pair_counts[label, label] for label in label_counts])
            metrics["score"] = float(np.mean(correct_counts / list(label_counts.values())))
            metrics["gate_accuracy"] = int(correct_counts.sum()) / pair_counts.total()
        for label, label_count in label_counts.items():
            accepted_fraction = pair_counts[label, HUMAN_DOMAIN] / label_count
            if label == HUMAN_DOMAIN:
                metrics["real_rejected"] = 1 - accepted_fraction
            else:
                metrics[f"{label}_accepted"] = accepted_fraction
        labels, predictions = sorted(label_counts), self._gate_domains
        confusion_counts = [
            [pair_counts[label, predicted] for predicted in predictions] for label in labels
        ]
        note = (
            f"Labeled faces of at least {MIN_FACE_SIZE} pixels, cropped by their boxes. The score "
            "is the mean accuracy over the domains."
        )
        confusions = {"domain": ConfusionMatrix(labels, predictions, confusion_counts)}
        return self.build_results(
            metrics, image_count=len(rows), notes=[note], confusions=confusions
        )


class EmbeddingRow(NamedTuple):
    """An image's name, person, listed (fold, other image) pairs and (D,) embedding."""

    name: str
    person: str | None
    pairs: Sequence[tuple[int, str]]
    embedding: np.ndarray


class EmbedderEvaluator(Evaluator[Embedder, EmbeddingRow]):
    """Measures verification: the ROC of all pairs, and accuracy on the dataset's listed pairs."""

    def __init__(self, dataset: ShardSet, split: str) -> None:
        super().__init__(dataset, split)
        index = dataset.load_index(split)
        if not get_person_mask(index).all():
            raise UserError(
                f"The {split} split of {dataset.storage.location} has images without a person "
                "label. Use a dataset with identities, such as lfw."
            )
        self._threshold: float | None = None
        self._roc: Curve | None = None

    @property
    @override
    def lower_is_better(self) -> Collection[str]:
        return {"false_accept_rate"}

    @override
    def run(self, model: Embedder, samples: Iterable[Sample]) -> None:
        self._threshold = model.get_threshold() if model.metadata.calibration else None
        for batch in batched(samples, BATCH_SIZE):  # noqa: B911
            crops = [
                extract_aligned_crop(sample, self.dataset.info, STORED_CROP_SIZE)
                for sample in batch
            ]
            for (record, _), embedding in zip(
                batch, model.embed_crops(np.stack(crops)), strict=True
            ):
                self.rows.append(EmbeddingRow(record.name, record.person, record.pairs, embedding))

    @override
    def evaluate_rows(self, rows: list[EmbeddingRow]) -> Results:
        metrics, notes = _evaluate_listed_pairs(rows)
        if not self.dataset.get_split(self.split).coverage.landmarks:
            notes.append(NO_LANDMARKS_NOTE)
        genuine_similarities, impostor_similarities = _compute_similarities(rows)
        self._roc = None
        if not len(genuine_similarities) or not len(impostor_similarities):
            notes.append("There are too few people with two images to compute a ROC.")
            return self.build_results(metrics, image_count=len(rows), notes=notes)

        self._roc = verification.compute_roc(genuine_similarities, impostor_similarities)
        metrics["auc"] = metrics["score"] = self._roc.area
        notes.append(
            f"The score is the area under the ROC of all pairs, with up to "
            f"{_MAX_IMAGES_PER_PERSON} images per person: {len(genuine_similarities):,} genuine "
            f"and {len(impostor_similarities):,} impostor pairs."
        )
        if self._threshold is not None:
            metrics["threshold"] = self._threshold
            metrics["true_accept_rate"] = float((genuine_similarities > self._threshold).mean())
            metrics["false_accept_rate"] = float((impostor_similarities > self._threshold).mean())
            notes.append(
                "The threshold was calibrated to a false-accept rate of "
                f"{verification.DEFAULT_FALSE_ACCEPT_RATE}."
            )
        return self.build_results(metrics, image_count=len(rows), notes=notes)

    @override
    def plot(self, output_directory: Path) -> list[Path]:
        from anyface_pl.metrics.plots import plot_roc  # matplotlib is slow to import.

        return [plot_roc(self._roc, self.dataset.info.name, output_directory)] if self._roc else []


def _evaluate_listed_pairs(rows: list[EmbeddingRow]) -> tuple[dict[str, float], list[str]]:
    """Return the metrics and notes of LFW's cross-validated protocol, if pairs are listed."""
    rows_by_name = {row.name: row for row in rows}
    pairs = [
        (float(row.embedding @ other_row.embedding), row.person == other_row.person, fold)
        for row in rows
        for fold, other_name in row.pairs
        if (other_row := rows_by_name.get(other_name))
    ]
    if len({fold for *_, fold in pairs}) < 2:
        return {}, []
    accuracies = verification.compute_fold_accuracies(*map(np.array, zip(*pairs, strict=True)))
    standard_error = float(accuracies.std(ddof=1) / np.sqrt(len(accuracies)))
    note = (
        f"Pair accuracy is the mean of {len(accuracies)} folds of the dataset's {len(pairs):,} "
        "listed pairs, each at the best threshold of the others. Its standard error is "
        f"{standard_error:.4f}."
    )
    return {"pair_accuracy": float(accuracies.mean())}, [note]


def _compute_similarities(rows: list[EmbeddingRow]) -> tuple[np.ndarray, np.ndarray]:
    """Return the genuine and the impostor similarities of all pairs in a bounded subsample."""
    rows = [rows[index] for index in _subsample_per_person([row.person for row in rows])]
    embeddings = np.array([row.embedding for row in rows]).reshape(len(rows), -1 if rows else 0)
    return verification.compute_pair_similarities(embeddings, [row.person for row in rows])


def _subsample_per_person(person_labels: Sequence[object]) -> list[int]:
    """Return the indices of the first images of each person, up to `_MAX_IMAGES` in all."""
    image_counts: Counter[object] = Counter()
    keep_indices = []
    for index, person in enumerate(person_labels):
        image_counts[person] += 1
        if image_counts[person] <= _MAX_IMAGES_PER_PERSON:
            keep_indices.append(index)
    return keep_indices[:_MAX_IMAGES]


def compute_calibration(embedder: Embedder, splits: Iterable[tuple[ShardSet, str]]) -> Calibration:
    """Calibrate on the impostor pairs of each (dataset, split). Return [] if there are none."""
    similarities = []
    for dataset, split in splits:
        evaluator = EmbedderEvaluator(dataset, split)
        indices = _subsample_per_person(dataset.load_index(split)[PERSON_COLUMN].tolist())
        samples = track_progress(dataset.read(split, indices), "Calibrating", len(indices))
        evaluator.run(embedder, samples)
        similarities.append(_compute_similarities(evaluator.gather_rows(local_only=True))[1])
    impostor_similarities = np.concatenate(similarities)
    if not len(impostor_similarities):
        return []
    return verification.calibrate_thresholds(impostor_similarities)


def evaluate(
    model: str | Path,
    dataset: ShardSet,
    split: str,
    output_directory: Path,
    *,
    trust: Sequence[str] = (),
    device: str = "auto",
) -> Results:
    """Evaluate a gate or an embedder, as `anyface evaluate` does.

    Args:
        model: a gate's checkpoint, or anything that `load_embedder` takes.
        dataset: a prepared dataset. For an embedder it needs person labels.
        split: the split to evaluate.
        output_directory: plots are written to its `plots` subdirectory.
        trust: packages whose classes a checkpoint may name.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The metrics and their protocol.
    """
    is_gate = is_gate_checkpoint(Path(model))
    evaluator: Evaluator = (GateEvaluator if is_gate else EmbedderEvaluator)(dataset, split)
    loaded_model = (load_gate if is_gate else load_embedder)(model, trust=trust, device=device)
    image_count = dataset.get_split(split).image_count
    evaluator.exclude_seen_images(loaded_model.metadata)
    evaluator.check_unseen_images_remain()
    samples = track_progress(dataset.read(split), "Evaluating", image_count)
    evaluator.run(loaded_model, evaluator.iter_unseen_samples(samples))
    results = evaluator.compute(local_only=True)
    evaluator.plot(Path(output_directory, "plots"))
    return results
