"""Transfer of batches from forked loader workers through reusable shared memory.

By default, torch creates a new shared memory file for every tensor. The page faults of filling
those files cost a worker more time than everything else in a cached batch.
"""

import mmap
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import get_worker_info

PREFETCH_FACTOR = 2
"""The number of batches that a DataLoader may request from a worker before it receives one."""

# Address space only: pages are allocated when they are first written.
_BUFFER_BYTES = 1 << 30
_ALIGNMENT = 64


class SharedBufferPool:
    """One buffer for each batch that can be in flight. Create the pool before the fork.

    The parent copies a batch out of its buffer while it unpickles the batch. The DataLoader
    requests another batch from that worker only afterwards, so no buffer is overwritten early.

    Args:
        worker_count: The number of workers.
        pin_memory: Whether the parent copies into pinned memory.
    """

    _instances: ClassVar[weakref.WeakValueDictionary[int, SharedBufferPool]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, worker_count: int, pin_memory: bool) -> None:
        self._pin_memory = pin_memory
        self._buffers = [
            torch.frombuffer(mmap.mmap(-1, _BUFFER_BYTES), dtype=torch.uint8)
            for _ in range(worker_count * PREFETCH_FACTOR)
        ]
        self._instances[id(self)] = self

    def export_batches(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Move the tensors of each batch to this worker's next buffer. This is the last stage."""
        worker = get_worker_info()
        assert worker is not None
        for batch_index, batch in enumerate(batches):
            buffer_index = worker.id * PREFETCH_FACTOR + batch_index % PREFETCH_FACTOR
            yield self._export_batch(batch, buffer_index)

    def _export_batch(self, batch: Any, buffer_index: int) -> Any:
        next_offset = 0

        def export_tensor(tensor: Tensor) -> Tensor | _TensorHandle:
            nonlocal next_offset
            if next_offset + tensor.nbytes > _BUFFER_BYTES:
                return tensor
            location = (buffer_index, next_offset, tensor.dtype, tensor.shape)
            self._get_view(*location).copy_(tensor)
            next_offset += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
            return _TensorHandle(id(self), location)

        return apply_to_collection(batch, Tensor, export_tensor, allow_frozen=True)

    def _get_view(
        self, buffer_index: int, offset: int, dtype: torch.dtype, shape: torch.Size
    ) -> Tensor:
        tensor_bytes = self._buffers[buffer_index][offset : offset + shape.numel() * dtype.itemsize]
        return tensor_bytes.view(dtype).view(shape)

    @classmethod
    def _import_tensor(cls, pool_id: int, location: tuple[Any, ...]) -> Tensor:
        pool = cls._instances[pool_id]
        view = pool._get_view(*location)
        return torch.empty(view.shape, dtype=view.dtype, pin_memory=pool._pin_memory).copy_(view)


class _TensorHandle:
    """The location of a tensor in a pool. It unpickles as a private copy of that tensor."""

    def __init__(self, pool_id: int, location: tuple[Any, ...]) -> None:
        self._arguments = (pool_id, location)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedBufferPool._import_tensor, self._arguments
