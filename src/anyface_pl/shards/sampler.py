"""Deterministic sampling: a step's records are a pure function of the seed, step and rank."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

READ_BLOCK_SIZE = 4
"""The number of adjacent records that are shuffled as one block, so that they share one read."""


class StepContext(NamedTuple):
    """Identifies one rank's batch.

    Attributes:
        step_index: The zero-based index of the batch in the run.
        total_steps: The number of batches in the run.
        rank: The index of this process.
        world_size: The number of processes.
    """

    step_index: int
    total_steps: int
    rank: int = 0
    world_size: int = 1

    def get_local_range(self, item_count: int) -> range:
        """Return this rank's slice of `item_count` items. Slice lengths differ by at most one."""
        start = item_count * self.rank // self.world_size
        return range(start, item_count * (self.rank + 1) // self.world_size)

    def make_rng(self, seed: int) -> np.random.Generator:
        """Return the random generator for this step and rank."""
        return np.random.default_rng([seed, 0, self.step_index, self.rank])


class MixtureSampler:
    """Allocates an infinite sequence of samples to datasets, in exact proportion to their weights.

    Each dataset has independent epochs, each reshuffled. The global batch of a step does
    not depend on the world size, and any step is computed without iterating over earlier ones.

    Args:
        train_indices: For each dataset, the indices of the records that may be sampled.
        weights: For each dataset, its non-negative sampling weight.
        records_per_sample: For each dataset, the number of records in one training sample.
        seed: The run's seed.
        batch_size: The number of samples per step, over all ranks.

    Attributes:
        steps_per_epoch: The datasets' total sample count divided by `batch_size`, rounded up.
    """

    def __init__(
        self,
        train_indices: Sequence[np.ndarray],
        weights: Sequence[float],
        records_per_sample: Sequence[int],
        *,
        seed: int,
        batch_size: int,
    ) -> None:
        self.train_indices, self.records_per_sample = train_indices, records_per_sample
        self.seed, self.batch_size = seed, batch_size
        exact_weights = [Fraction(weight) for weight in weights]
        # Each dataset's fraction of the samples not allocated to the preceding datasets.
        self._conditional_fractions = [
            weight and weight / sum(exact_weights[index:])
            for index, weight in enumerate(exact_weights)
        ]
        self._epoch_orders: dict[int, tuple[int, np.ndarray]] = {}
        sample_count = sum(
            len(indices) / record_count
            for indices, record_count, weight in zip(
                train_indices, records_per_sample, weights, strict=True
            )
            if weight
        )
        self.steps_per_epoch = math.ceil(sample_count / batch_size)

    def get_indices(self, step: StepContext) -> list[list[int]]:
        """Return, for each dataset, the indices of the records in this rank's batch."""
        local_range = step.get_local_range(self.batch_size)
        batch_start = step.step_index * self.batch_size
        starts = self._count_samples_per_dataset(batch_start + local_range.start)
        stops = self._count_samples_per_dataset(batch_start + local_range.stop)
        indices = []
        for dataset_index, record_count in enumerate(self.records_per_sample):
            offsets = range(
                starts[dataset_index] * record_count, stops[dataset_index] * record_count
            )
            indices.append([self._get_record_index(dataset_index, offset) for offset in offsets])
        return indices

    def _count_samples_per_dataset(self, sample_count: int) -> list[int]:
        """Return how many of the first `sample_count` samples are allocated to each dataset."""
        sample_counts = []
        for fraction in self._conditional_fractions:
            sample_counts.append(math.floor(sample_count * fraction + Fraction(1, 2)))
            sample_count -= sample_counts[-1]
        return sample_counts

    def _get_record_index(self, dataset_index: int, offset: int) -> int:
        """Return the record at `offset` in the concatenation of a dataset's epochs."""
        epoch, offset_in_epoch = divmod(offset, len(self.train_indices[dataset_index]))
        if self._epoch_orders.get(dataset_index, (None,))[0] != epoch:
            self._epoch_orders[dataset_index] = epoch, self._shuffle_epoch(dataset_index, epoch)
        return int(self._epoch_orders[dataset_index][1][offset_in_epoch])

    def _shuffle_epoch(self, dataset_index: int, epoch: int) -> np.ndarray:
        indices = self.train_indices[dataset_index]
        rng = np.random.default_rng([self.seed, 1, dataset_index, epoch])
        block_order = rng.permutation(len(indices) // READ_BLOCK_SIZE + 2)
        # The random offset moves the block boundaries in each epoch.
        block_starts = block_order[:, None] * READ_BLOCK_SIZE - rng.integers(READ_BLOCK_SIZE)
        order = (block_starts + np.arange(READ_BLOCK_SIZE)).ravel()
        return indices[order[(order >= 0) & (order < len(indices))]]
