"""A weighted mixture of prepared datasets, as one source of training records."""

import math
from typing import NamedTuple

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.shards.hash_set import decode_hash_set, encode_hash_set
from anyface_pl.shards.index import CONTENT_COLUMN
from anyface_pl.shards.leaks import find_leaked_images
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Sample
from anyface_pl.shards.sampler import MixtureSampler, StepContext
from anyface_pl.shards.shard_set import ShardSet


class SampleGroup(NamedTuple):
    """The records of one training sample: one full image, or several face crops."""

    info: DatasetInfo
    samples: list[Sample]


def parse_mix(mix: str) -> dict[str, float]:
    """Parse `data.mix`. For example, "wider:2+mine" returns {"wider": 2.0, "mine": 1.0}."""
    weights: dict[str, float] = {}
    for term in mix.split("+"):
        name, separator, weight_text = (token.strip() for token in term.partition(":"))
        try:
            weight = float(weight_text) if separator else 1.0
        except ValueError:
            weight = math.nan
        if not name or name in weights or not 0 <= weight < math.inf:
            raise UserError(
                f"data.mix={mix} is invalid at {term!r}. List each dataset once, with an optional "
                "non-negative weight, as in wider:2+mine:1."
            )
        weights[name] = weight
    return weights


def _repeat_by_face_count(
    dataset: ShardSet, indices: np.ndarray, exponent: float | None
) -> np.ndarray:
    """Return train `indices`, each `face_count ** exponent` times, rounded, and at least once."""
    if not exponent or dataset.info.crops:
        return indices
    face_counts = np.array(
        [(~record.faces.ignore).sum() for record in dataset.iter_records("train")]
    )
    repeat_counts = np.round(np.maximum(face_counts[indices], 1) ** exponent).astype(int)
    # Not np.repeat: adjacent indices are shuffled as one block, and would share a batch.
    return np.concatenate(
        [indices[repeat_counts > repeat] for repeat in range(repeat_counts.max())]
    )


class Mixture:
    """Opens the datasets of `data.mix`, excludes leaked train images, and samples the remainder.

    A dataset with weight 0, or without a train split, is only evaluated.

    Args:
        root: The directory or URL that contains one directory per dataset.
        mix: Dataset names with optional weights, as in "wider:2+mine".
        seed: The run's seed.
        batch_size: The number of samples per step, over all ranks.
        temperature: If set, each weight is multiplied by `image_count ** (1 / temperature)`.
        face_count_exponent: Within its dataset, an image is sampled in proportion to its face
            count to this power, rounded.
        crops_per_sample: The number of records per sample, for datasets of face crops.
        exclude_near_duplicates: If False, only exact copies and shared source images are leaks.

    Attributes:
        datasets: All datasets by name.
        train_indices: For each training dataset, the indices of the records that are sampled.
        sampling_fractions: For each training dataset, its fraction of the samples.
        records_per_sample: For each training dataset, the number of records in one sample.
        leaked_counts: For each training dataset, the number of train images that are excluded
            because an evaluation split of any dataset has a copy.
        sampler: Selects the records of each step.
    """

    def __init__(
        self,
        root: str,
        mix: str,
        *,
        seed: int,
        batch_size: int,
        temperature: float | None = None,
        face_count_exponent: float | None = None,
        crops_per_sample: int = 1,
        exclude_near_duplicates: bool = True,
    ) -> None:
        weights = parse_mix(mix)
        self.datasets = {
            name: ShardSet(f"{root.rstrip('/')}/{name}", name=name) for name in weights
        }
        evaluation_splits = [
            (dataset, split)
            for dataset in self.datasets.values()
            for split in dataset.manifest.splits
            if split != "train"
        ]
        self.train_indices: dict[str, np.ndarray] = {}
        self.leaked_counts: dict[str, int] = {}
        for name, dataset in self.datasets.items():
            if weights[name] and "train" in dataset.manifest.splits:
                is_leaked = find_leaked_images(
                    dataset, "train", evaluation_splits, near_duplicates=exclude_near_duplicates
                )
                self.leaked_counts[name] = int(is_leaked.sum())
                if not is_leaked.all():
                    self.train_indices[name] = np.flatnonzero(~is_leaked)
        if not self.leaked_counts:
            raise UserError(
                f"data.mix={mix} has nothing to train on. Add a dataset with a train split and a "
                "positive weight."
            )
        if not self.train_indices:
            raise UserError(
                f"data.mix={mix} has nothing to train on: every train image has a copy or a near "
                "duplicate in a dev, val or test split. Add distinct images. To train on similar "
                "frames, such as those of a fixed camera, set data.exclude_near_duplicates=false."
            )

        max_image_count = max(map(len, self.train_indices.values()))
        exponent = 1 / temperature if temperature else 0
        scaled_weights = {
            name: weights[name] * (len(indices) / max_image_count) ** exponent
            for name, indices in self.train_indices.items()
        }
        total_weight = sum(scaled_weights.values())
        self.sampling_fractions = {
            name: weight / total_weight for name, weight in scaled_weights.items()
        }
        self.records_per_sample = {
            name: crops_per_sample if self.datasets[name].info.crops else 1
            for name in self.train_indices
        }
        self.sampler = MixtureSampler(
            [
                _repeat_by_face_count(self.datasets[name], indices, face_count_exponent)
                for name, indices in self.train_indices.items()
            ],
            list(self.sampling_fractions.values()),
            list(self.records_per_sample.values()),
            seed=seed,
            batch_size=batch_size,
        )

    def read_step(self, step: StepContext) -> list[SampleGroup]:
        """Sample and read this rank's records for one step. The images are not decoded."""
        return self.read_records(self.sampler.get_indices(step))

    def read_records(self, record_indices: list[list[int]]) -> list[SampleGroup]:
        """Read a result of `MixtureSampler.get_indices`, as one group per training sample."""
        groups = []
        for name, indices in zip(self.train_indices, record_indices, strict=True):
            dataset, group_size = self.datasets[name], self.records_per_sample[name]
            samples = list(dataset.read("train", indices))
            for start in range(0, len(samples), group_size):
                groups.append(SampleGroup(dataset.info, samples[start : start + group_size]))
        return groups

    def encode_trained_images(self, inherited: str = "") -> str:
        """Return the value of `ModelMetadata.trained_images` for a model trained on this mixture.

        Args:
            inherited: The `trained_images` of the model whose weights training starts from.

        Returns:
            The encoded union of `inherited` and the content hashes of `train_indices`.
        """
        content_hashes = [
            self.datasets[name].load_index("train")[CONTENT_COLUMN][indices]
            for name, indices in self.train_indices.items()
        ]
        return encode_hash_set(np.concatenate([decode_hash_set(inherited), *content_hashes]))
