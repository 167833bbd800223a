import os
import signal
from itertools import islice

import psutil
import pytest
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training import dataloader, shared_buffers
from anyface_pl.training.dataloader import TrainDataLoader, get_default_worker_count

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def get_step_index(step):
    return step.step_index


@pytest.mark.parametrize("worker_count", [0, 2])
def test_epochs_are_consecutive_without_trainer(worker_count):
    loader = TrainDataLoader([get_step_index, str], steps_per_epoch=3, worker_count=worker_count)
    assert len(loader) == 3
    assert [list(loader), list(loader)] == [["0", "1", "2"], ["3", "4", "5"]]


def test_workers_persist_across_epochs_and_restart_after_seek():
    start_indices = iter([1, 3, 0])
    loader = TrainDataLoader(
        [lambda step: (step.step_index, os.getpid(), os.getppid())],
        steps_per_epoch=3,
        get_start_step=lambda: StepContext(next(start_indices), 9),
        worker_count=1,
    )
    batches = [*islice(loader, 2), *loader, *loader]
    step_indices, worker_pids, parent_pids = zip(*batches, strict=True)
    assert step_indices == (1, 2, 3, 4, 5, 0, 1, 2)
    assert len(set(worker_pids[:5])) == 1 and worker_pids[5] != worker_pids[0]
    # Workers distinguish the parent's SIGTERM from the scheduler's by the parent's process id.
    assert set(parent_pids) == {os.getpid()}
    loader.close()
    assert not any(map(psutil.pid_exists, worker_pids))


@pytest.mark.parametrize("buffer_bytes", [1 << 20, 256], ids=["all_fit", "some_fit"])
def test_retained_batches_are_not_overwritten_by_later_ones(monkeypatch, buffer_bytes):
    def build_batch(step):
        index = step.step_index
        return {
            "mask": torch.arange(3) == index % 3,
            "images": torch.full((index + 1, 50), index, dtype=torch.uint8),
            "nested": (torch.tensor(index / 3), torch.zeros(0, 4), torch.eye(2, 3).T * index, 7),
        }

    monkeypatch.setattr(shared_buffers, "_BUFFER_BYTES", buffer_bytes)
    actual = list(TrainDataLoader([build_batch], steps_per_epoch=12, worker_count=2))
    expected = [build_batch(StepContext(index, 12)) for index in range(12)]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_user_error_in_worker_is_raised_at_its_step_without_traceback():
    def fail_at_step_2(step):
        if step.step_index == 2:
            raise UserError("The shard is corrupt.")
        return step.step_index

    batches = iter(TrainDataLoader([fail_at_step_2], steps_per_epoch=9, worker_count=2))
    assert list(islice(batches, 2)) == [0, 1]
    with pytest.raises(UserError, match=r"^The shard is corrupt\.$"):
        next(batches)


def test_killed_worker_is_reported_as_user_error():
    stages = [lambda step: os.kill(os.getpid(), signal.SIGKILL)]
    with pytest.raises(UserError, match=r"data\.workers"):
        list(TrainDataLoader(stages, steps_per_epoch=1, worker_count=1))


@pytest.mark.parametrize(
    ("core_count", "environment", "local_world_size", "expected"),
    [
        (1, {}, 1, 1),
        (8, {}, 1, 7),
        (32, {}, 4, 7),
        (128, {}, 1, 16),
        (64, {"SLURM_CPUS_PER_TASK": "8", "SLURM_STEP_NUM_TASKS": "4"}, 4, 7),
        (64, {"SLURM_CPUS_PER_TASK": "16"}, 4, 3),
    ],
)
def test_default_worker_count_follows_allotted_cores(
    monkeypatch, core_count, environment, local_world_size, expected
):
    monkeypatch.setattr(dataloader.cv2, "getNumberOfCPUs", lambda: core_count)
    monkeypatch.setattr(os, "environ", environment)
    assert get_default_worker_count(local_world_size) == expected
