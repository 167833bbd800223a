"""The base class of the detection and identification evaluators."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.metrics.results import Results
from anyface_pl.metrics.summary import ConfusionMatrix
from anyface_pl.shards.leaks import find_seen_images
from anyface_pl.shards.record import Sample
from anyface_pl.shards.shard_set import ShardSet

_SPLIT_NOTES = {
    "train": "The train split is not held out from models trained on this dataset.",
    "dev": "The dev split selects the best checkpoint, so its metrics are optimistic.",
}


class ImageRow(Protocol):
    """An evaluator's state for one image. It must be picklable."""

    @property
    def name(self) -> str:
        """The image's name in its dataset."""


class Evaluator[Model, Row: ImageRow](ABC):
    """Evaluates a model on one split: `reset`, `run` on each batch, then `compute`.

    Attributes:
        dataset: The evaluated dataset.
        split: The evaluated split.
        rows: One row for each image that this rank has processed.
        seen_names: The images that are excluded because the model was trained on them.
    """

    def __init__(self, dataset: ShardSet, split: str) -> None:
        self.dataset = dataset
        self.split = split
        self.rows: list[Row] = []
        self.seen_names: frozenset[str] = frozenset()

    @property
    @abstractmethod
    def lower_is_better(self) -> Collection[str]:
        """The names, without a dataset prefix, of the metrics that are minimized."""

    @abstractmethod
    def run(self, model: Model, samples: Iterable[Sample], /) -> None:
        """Run `model` on `samples` and add a row for each. Ranks do not communicate."""

    @abstractmethod
    def evaluate_rows(self, rows: list[Row]) -> Results:
        """Compute the metrics of `rows`, which are sorted by image name."""

    def exclude_seen_images(self, metadata: ModelMetadata) -> None:
        """Set `seen_names` from the model's training images. The train split is not filtered."""
        if metadata.trained_images and self.split != "train":
            is_seen = find_seen_images(metadata, self.dataset, self.split)
            if is_seen.any():
                records = compress(self.dataset.iter_records(self.split), is_seen)
                self.seen_names = frozenset(record.name for record in records)

    def iter_unseen_samples(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield the `samples` that are not in `seen_names`."""
        return (sample for sample in samples if sample.record.name not in self.seen_names)

    def check_unseen_images_remain(self) -> None:
        """Raise `UserError` if the model was trained on every image of the split."""
        if len(self.seen_names) == self.dataset.get_split(self.split).image_count > 0:
            raise UserError(
                f"The model was trained on all {len(self.seen_names):,} images of the {self.split} "
                f"split of {self.dataset.storage.location}. Choose another dataset or --split."
            )

    def reset(self) -> None:
        """Discard the processed images. `plot` still shows the last `compute`."""
        self.rows = []

    def gather_rows(self, *, local_only: bool = False, process_group: Any = None) -> list[Row]:
        """Collect the rows of all ranks. This collective call is required even on an empty rank.

        Args:
            local_only: Return this rank's rows without synchronization.
            process_group: The `torch.distributed` group to use instead of the default one.

        Returns:
            The rows sorted by name, so that ties do not depend on the number of ranks.
        """
        rows_by_rank = [self.rows]
        if not local_only:
            from torch import distributed  # Importing this module must not load torch.

            if distributed.is_available() and distributed.is_initialized():
                rows_by_rank *= distributed.get_world_size(process_group)
                distributed.all_gather_object(rows_by_rank, self.rows, process_group)
        return sorted((row for rows in rows_by_rank for row in rows), key=lambda row: row.name)

    def compute(self, *, local_only: bool = False, process_group: Any = None) -> Results:
        """Return the results of all ranks. The arguments are those of `gather_rows`."""
        return self.evaluate_rows(
            self.gather_rows(local_only=local_only, process_group=process_group)
        )

    def plot(self, output_directory: Path) -> list[Path]:
        """Plot the last `compute` into `output_directory`, and return the written files."""
        return []

    def is_lower_better(self, key: str) -> bool:
        """Return whether `key`, such as "300w/common/nme", names a metric that is minimized."""
        return key.rpartition("/")[2] in self.lower_is_better

    def build_results(
        self,
        metrics: Mapping[str, float],
        *,
        image_count: int,
        notes: Iterable[str] = (),
        confusions: Mapping[str, ConfusionMatrix] | None = None,
    ) -> Results:
        """Wrap metric values in `Results`, with their directions and the common protocol.

        Args:
            metrics: Values by name, without the dataset prefix.
            image_count: The number of evaluated images.
            notes: Messages to print below the metrics.
            confusions: Confusion matrices by attribute name.

        Returns:
            Results whose keys start with the dataset's name.
        """
        dataset_name = self.dataset.info.name
        total_image_count = _count_split_images(self.dataset, self.split)
        is_partial = image_count < total_image_count
        split_notes = [_SPLIT_NOTES[self.split]] if self.split in _SPLIT_NOTES else []
        if is_partial:
            split_notes.insert(
                0, f"This is part of {self.split}: do not compare it with the whole split."
            )
        if self.seen_names:
            split_notes.append(
                f"{len(self.seen_names):,} images were excluded because the model was trained on "
                "them."
            )
        protocol = {
            "split": self.split,
            "extent": summarize_split(self.dataset, self.split, image_count),
            "images": image_count,
            "images_in_split": total_image_count,
            "seen_images": len(self.seen_names),
            "partial": is_partial,
            "synthetic": self.dataset.info.synthetic,
            "checksum": self.dataset.checksum,
            "notes": [*split_notes, *notes],
        }
        prefixed_metrics = {f"{dataset_name}/{name}": value for name, value in metrics.items()}
        return Results(
            prefixed_metrics,
            {dataset_name: protocol},
            {
                f"{dataset_name}/{attribute}": matrix.to_dict()
                for attribute, matrix in (confusions or {}).items()
            },
            set(filter(self.is_lower_better, prefixed_metrics)),
        )


def summarize_split(dataset: ShardSet, split: str, image_count: int) -> str:
    """Return a description such as "val, 3,226 images" or "part of val, 101 of 3,226 images"."""
    total_image_count = _count_split_images(dataset, split)
    if image_count < total_image_count:
        summary = f"part of {split}, {image_count:,} of {total_image_count:,} images"
    else:
        summary = f"{split}, {total_image_count:,} images"
    return f"synthetic, {summary}" if dataset.info.synthetic else summary


def _count_split_images(dataset: ShardSet, split: str) -> int:
    """Count the images that the source lists, including missing files."""
    split_info = dataset.get_split(split)
    return split_info.image_count + split_info.missing_count
