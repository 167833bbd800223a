from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.shards.sampler import MixtureSampler, StepContext

# Each dataset is (record count, weight, records per sample).
DATASET_SPECS = st.lists(
    st.tuples(st.integers(1, 60), st.floats(0.05, 5), st.integers(1, 3)), min_size=1, max_size=4
)


def make_sampler(specs, batch_size, seed=0):
    record_counts, weights, records_per_sample = zip(*specs, strict=True)
    train_indices = [np.arange(count) * 2 for count in record_counts]
    return MixtureSampler(
        train_indices, weights, records_per_sample, seed=seed, batch_size=batch_size
    )


@given(DATASET_SPECS, st.integers(1, 12), st.integers(1, 5), st.integers(0, 10**7))
def test_ranks_partition_global_batch_at_any_step(specs, batch_size, world_size, step_index):
    step = StepContext(step_index, step_index + 1)
    global_batch = make_sampler(specs, batch_size).get_indices(step)
    sampler = make_sampler(specs, batch_size)
    sampler.get_indices(StepContext(0, 1))
    local_batches = [
        sampler.get_indices(step._replace(rank=rank, world_size=world_size))
        for rank in range(world_size)
    ]
    for dataset_index, expected in enumerate(global_batch):
        assert [index for batch in local_batches for index in batch[dataset_index]] == expected
    sample_counts = [len(rows) / spec[2] for rows, spec in zip(global_batch, specs, strict=True)]
    assert sum(sample_counts) == batch_size


@given(DATASET_SPECS, st.integers(1, 12))
def test_samples_follow_weights_and_each_epoch_has_each_record_once(specs, batch_size):
    sampler, sequences = make_sampler(specs, batch_size), [[] for _ in specs]
    for step_index in range(40):
        batch = sampler.get_indices(StepContext(step_index, 40))
        for sequence, indices in zip(sequences, batch, strict=True):
            sequence += indices
    total_weight = sum(weight for _, weight, _ in specs)
    for sequence, (record_count, weight, group_size) in zip(sequences, specs, strict=True):
        expected_count = 40 * batch_size * weight / total_weight
        assert len(sequence) / group_size == pytest.approx(expected_count, abs=2)
        for start in range(0, len(sequence) - record_count + 1, record_count):
            epoch = sequence[start : start + record_count]
            assert sorted(epoch) == list(range(0, 2 * record_count, 2))


def test_order_depends_on_seed_and_epoch_and_preserves_read_blocks():
    def get_order(seed, epoch):
        return make_sampler([(400, 1, 1)], 400, seed).get_indices(StepContext(epoch, 2))[0]

    assert get_order(0, 0) == get_order(0, 0)
    assert len({tuple(get_order(seed, epoch)) for seed in (0, 1) for epoch in (0, 1)}) == 4
    assert 290 < Counter(np.diff(get_order(0, 0)))[2] < 320
