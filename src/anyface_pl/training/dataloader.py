"""Data loaders without checkpoint state: the step index determines the batch."""

import itertools
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import cv2
import torch
import webdataset
from torch.utils.data import DataLoader, get_worker_info

from anyface_pl.core.errors import UserError
from anyface_pl.core.malloc_tuning import disable_malloc_trimming
from anyface_pl.shards.record import Sample
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.training.shared_buffers import PREFETCH_FACTOR, SharedBufferPool

# A forked worker starts immediately and shares the parent's memory. Python's default, forkserver,
# imports torch again in each worker, and is killed by a signal that is sent to the entire job.
_START_METHOD = "fork" if sys.platform == "linux" else None
# Each worker prefetches two batches, so more workers mainly cost shared memory.
_MAX_DEFAULT_WORKER_COUNT = 16
_UNBOUNDED_STEP_COUNT = 10**12


def get_default_worker_count(local_world_size: int = 1) -> int:
    """Return one worker per CPU core allotted to this rank, minus one core for the rank itself.

    Args:
        local_world_size: The number of ranks on this node.

    Returns:
        A count from 1 to 16.
    """
    core_count = cv2.getNumberOfCPUs()  # respects CPU affinity and cgroup quotas
    if "SLURM_CPUS_PER_TASK" in os.environ:
        core_count = min(core_count, int(os.environ["SLURM_CPUS_PER_TASK"]))
    # srun starts one task per rank. Otherwise, the ranks of a node share one allocation.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
        core_count //= local_world_size
    return min(max(core_count - 1, 1), _MAX_DEFAULT_WORKER_COUNT)


class TrainDataLoader:
    """Runs a WebDataset pipeline, and yields its batches in step order for any worker count.

    The workers and their prefetched batches persist from one epoch to the next. They restart only
    if an epoch does not begin where the previous one stopped.

    Args:
        stages: Pure functions. The first takes a `StepContext`, and the last returns the batch.
        steps_per_epoch: The number of batches that one iteration yields.
        get_start_step: Returns the first step of an epoch. It is called when that batch is
            requested. By default, epochs follow each other from step 0 in an unbounded run.
        worker_count: The number of worker processes, or None for `get_default_worker_count()`.
        worker_init: Called in each worker with its index.
        pin_memory: Whether to copy batches to pinned memory, for asynchronous transfers.

    Attributes:
        wait_seconds: The total time that the consumer has waited for batches.
    """

    def __init__(
        self,
        stages: Sequence[Callable[[Any], Any]],
        *,
        steps_per_epoch: int,
        get_start_step: Callable[[], StepContext] | None = None,
        worker_count: int | None = 0,
        worker_init: Callable[[int], None] | None = None,
        pin_memory: bool = False,
    ) -> None:
        self.stages, self.steps_per_epoch = stages, steps_per_epoch
        self.get_start_step, self.worker_init = get_start_step, worker_init
        self.worker_count = get_default_worker_count() if worker_count is None else worker_count
        self.pin_memory = pin_memory
        self.wait_seconds = 0.0
        self._epoch_count = 0
        self._batches: Iterator[Any] | None = None
        self._next_step: StepContext | None = None

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        if self.get_start_step:
            start_step = self.get_start_step()
        else:
            start_step = StepContext(
                self._epoch_count * self.steps_per_epoch, _UNBOUNDED_STEP_COUNT
            )
        self._epoch_count += 1
        for step_index in range(
            start_step.step_index, start_step.step_index + self.steps_per_epoch
        ):
            yield self._fetch_batch(start_step._replace(step_index=step_index))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_batches": None, "_next_step": None}

    def close(self) -> None:
        """Stop the workers. A later iteration starts new ones."""
        self._batches = self._next_step = None

    def _fetch_batch(self, step: StepContext) -> Any:
        start_time = time.perf_counter()
        if self._batches is None or step != self._next_step:
            self.close()
            self._batches = self._start_pipeline(step)
        self._next_step = None  # after an exception, the position of the stream is unknown
        with translate_worker_exit():
            batch = next(self._batches)
        if isinstance(batch, UserError):
            self.close()
            raise batch
        self._next_step = step._replace(step_index=step.step_index + 1)
        self.wait_seconds += time.perf_counter() - start_time
        return batch

    def _start_pipeline(self, start_step: StepContext) -> Iterator[Any]:
        pipeline = webdataset.DataPipeline(
            partial(_iter_worker_steps, start_step),
            *(partial(map, stage) for stage in self.stages),
            _yield_user_errors,
        )
        worker_count = min(self.worker_count, cv2.getNumberOfCPUs())
        if worker_count and _START_METHOD == "fork":
            # Under a limit on address space, torch's slower default transfer still works.
            with suppress(OSError):
                pipeline.append(SharedBufferPool(worker_count, self.pin_memory).export_batches)
        loader: DataLoader[Any] = DataLoader(
            pipeline,
            batch_size=None,
            collate_fn=_return_unchanged,
            num_workers=worker_count,
            prefetch_factor=PREFETCH_FACTOR if worker_count else None,
            multiprocessing_context=_START_METHOD if worker_count else None,
            worker_init_fn=self.worker_init,
            pin_memory=self.pin_memory,
            generator=torch.Generator(),  # does not advance the model's random generator
        )
        return iter(loader)


@contextmanager
def translate_worker_exit() -> Iterator[None]:
    """Convert the RuntimeError that torch raises for a killed loader worker to a `UserError`."""
    try:
        yield
    except RuntimeError as error:
        if not re.match(r"DataLoader worker \(pid", str(error)):
            raise
        raise UserError(
            f"{str(error).strip()} The usual cause is too little memory or shared memory. Lower "
            "data.workers, data.cache or data.batch_size, and run the same command to resume."
        ) from None


def _iter_worker_steps(start_step: StepContext) -> Iterator[StepContext]:
    """Yield this worker's steps. A DataLoader polls round-robin, which restores the step order."""
    worker = get_worker_info()
    offset, stride = (worker.id, worker.num_workers) if worker else (0, 1)
    if worker:
        cv2.setNumThreads(0)
        disable_malloc_trimming()
    for step_index in itertools.count(start_step.step_index + offset, stride):
        yield start_step._replace(step_index=step_index)


def _yield_user_errors(batches: Iterable[Any]) -> Iterator[Any]:
    """Send a `UserError` as an item, because torch would embed its message in a traceback."""
    try:
        yield from batches
    except UserError as error:
        yield error


def _return_unchanged(batch: Any) -> Any:
    return batch


class EvalBatch:
    """Encoded samples of one dataset. It is not a collection, so Lightning does not traverse it."""

    def __init__(self, dataset_name: str, samples: list[Sample]) -> None:
        self.dataset_name, self.samples = dataset_name, samples


class EvalDataLoader:
    """Yields a split as `EvalBatch` objects, with each sample on exactly one rank.

    All ranks yield the same number of batches, some possibly empty, so that no collective blocks.

    Args:
        dataset: The dataset.
        split: The name of the split.
        batch_size: The number of samples per batch, over all ranks.
        rank: The index of this process.
        world_size: The number of processes.
    """

    def __init__(
        self, dataset: ShardSet, split: str, *, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> None:
        self.dataset, self.split, self.batch_size = dataset, split, batch_size
        self._step = StepContext(0, 1, rank, world_size)
        self._image_count = dataset.get_split(split).image_count

    def __len__(self) -> int:
        return -(-self._image_count // self.batch_size)

    def __iter__(self) -> Iterator[EvalBatch]:
        for first_index in range(0, self._image_count, self.batch_size):
            sample_count = min(self.batch_size, self._image_count - first_index)
            offsets = self._step.get_local_range(sample_count)
            samples = self.dataset.read(self.split, (first_index + offset for offset in offsets))
            yield EvalBatch(self.dataset.info.name, list(samples))
