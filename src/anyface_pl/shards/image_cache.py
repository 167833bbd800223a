"""A cache of decoded images in shared memory, for all ranks and loader workers of a node."""

import mmap
import os
import shutil
import socket
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from pydantic import ByteSize, TypeAdapter, ValidationError

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.image_io import decode_image, get_reduction_factor
from anyface_pl.shards.index import hash64
from anyface_pl.shards.record import Sample

MIN_BUDGET_BYTES = 1_000_000

_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_HEADER_DTYPE = np.dtype([("used_bytes", "<u8"), ("entry_count", "<u8")])
# A slot whose `factor` is 0 is empty.
_SLOT_DTYPE = np.dtype(
    [(name, "<u8") for name in ("content_hash", "factor", "offset", "height", "width")]
)
_BUDGET_BYTES_PER_SLOT = 4096


def parse_cache_budget(budget: str | int) -> int:
    """Convert a value of `data.cache`, such as "8GB", "512MiB" or a byte count, to bytes."""
    with suppress(ValidationError):
        if (budget_bytes := TypeAdapter(ByteSize).validate_python(budget)) >= MIN_BUDGET_BYTES:
            return int(budget_bytes)
    raise UserError(f"data.cache={budget} must be a size of at least 1MB, such as 8GB, or null.")


def decode_sample(
    sample: Sample, name: str, scale: float, cache: ImageCache | None = None
) -> np.ndarray:
    """Decode a sample's image at the smallest resolution that `scale` requires.

    Args:
        sample: The record and its encoded image.
        name: The image's name in error messages.
        scale: The largest scale at which the image is used.
        cache: An optional cache. The result is the same with and without it.

    Returns:
        (H, W, 3) uint8 RGB image, which must not be modified.
    """
    content_hash = sample.record.content_hash
    if cache is None or content_hash is None:
        return decode_image(sample.image_bytes, name, scale)
    reduction_factor = get_reduction_factor(scale)
    image = cache.get_image(content_hash, reduction_factor)
    if image is None:
        image = decode_image(sample.image_bytes, name, scale)
        cache.add_image(content_hash, reduction_factor, image)
    return image


class ImageCache:
    """An append-only hash table of decoded images in one unlinked file in /dev/shm.

    Nothing is evicted: every epoch reads each image once, so eviction cannot raise the hit rate.
    Memory is allocated as images are added, and the kernel frees it when the last process exits,
    even after SIGKILL. Instances are safe across processes, but not across threads.

    Args:
        budget_bytes: The maximum size, including the table.
        namespace: The processes of a user and node with equal arguments share one cache.
    """

    def __init__(self, budget_bytes: int, namespace: str) -> None:
        if sys.platform != "linux":
            raise UserError(f"data.cache requires Linux, not {sys.platform}. Set data.cache=null.")
        self.budget_bytes, self._namespace = budget_bytes, namespace
        owner = (socket.gethostname(), os.getuid(), os.environ.get("SLURM_JOB_ID"))
        key = hash64(repr((*owner, budget_bytes, namespace)))
        self._descriptor = _open_shared_file(f"anyface_pl-cache-{key:016x}", budget_bytes)
        weakref.finalize(self, os.close, self._descriptor)
        self._memory = mmap.mmap(self._descriptor, budget_bytes)
        self._header = np.frombuffer(self._memory, _HEADER_DTYPE, 1)
        slot_count = budget_bytes // _BUDGET_BYTES_PER_SLOT
        self._slots = np.frombuffer(self._memory, _SLOT_DTYPE, slot_count, self._header.nbytes)
        self._data_offset = self._header.nbytes + self._slots.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.budget_bytes, self._namespace)

    def __len__(self) -> int:
        return int(self._header["entry_count"][0])

    def get_image(self, content_hash: int, reduction_factor: int) -> np.ndarray | None:
        """Return a read-only view of the image decoded at 1 / `reduction_factor`, or None."""
        with self._lock():
            slot = self._slots[self._find_slot(content_hash, reduction_factor)].tolist()
        _, slot_factor, offset, height, width = slot
        if not slot_factor:
            return None
        image = np.ndarray((height, width, 3), np.uint8, self._memory, offset)
        image.flags.writeable = False
        return image

    def add_image(self, content_hash: int, reduction_factor: int, image: np.ndarray) -> None:
        """Store an (H, W, 3) uint8 image decoded at 1 / `reduction_factor`, if within budget."""
        if not len(self):
            self._validate_budget()
        with self._lock():
            used_bytes, entry_count = self._header[0].tolist()
            offset = self._data_offset + used_bytes
            is_table_full = entry_count >= 0.75 * len(self._slots)
            if is_table_full or offset + image.nbytes > self.budget_bytes:
                return
            self._header[0] = (used_bytes + image.nbytes, entry_count + 1)
        # The copy runs outside the lock. The entry becomes visible only once it is complete.
        try:
            written_bytes = os.pwrite(self._descriptor, np.ascontiguousarray(image).data, offset)
        except OSError:  # other processes have filled /dev/shm
            return
        if written_bytes == image.nbytes:
            with self._lock():
                slot = (content_hash, reduction_factor, offset, *image.shape[:2])
                self._slots[self._find_slot(content_hash, reduction_factor)] = slot

    def _validate_budget(self) -> None:
        """Check `budget_bytes` on first use, because the constructor may run on a login node."""
        free_bytes = shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free
        if self.budget_bytes > free_bytes:
            raise UserError(
                f"data.cache={self.budget_bytes / 1e9:.1f}GB exceeds the {free_bytes / 1e9:.1f} GB "
                f"that are free in {_SHARED_MEMORY_DIRECTORY}. Use a smaller budget, or enlarge "
                "that file system (--shm-size in Docker)."
            )

    def _find_slot(self, content_hash: int, reduction_factor: int) -> int:
        """Return the index of the key's slot, or of the empty slot at which to insert the key."""
        index = (content_hash + reduction_factor) % len(self._slots)
        while True:
            slot_hash, slot_factor, *_ = self._slots[index].tolist()
            if not slot_factor or (slot_hash, slot_factor) == (content_hash, reduction_factor):
                return index
            index = (index + 1) % len(self._slots)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        # A POSIX lock belongs to the process, so it also excludes a worker that inherited the file.
        os.lockf(self._descriptor, os.F_LOCK, 0)
        try:
            yield
        finally:
            os.lockf(self._descriptor, os.F_ULOCK, 0)


def _open_shared_file(name: str, size_bytes: int) -> int:
    """Return a descriptor of the node's unlinked file `name`, and create the file if necessary.

    A small file in the temporary directory stores the /proc path of the creator's descriptor.
    """
    address_path = Path(tempfile.gettempdir(), name)
    with FileLock(address_path.with_suffix(".lock")):
        descriptor = None
        with suppress(OSError):
            shared_path = Path(address_path.read_text())
            if str(shared_path.readlink()).startswith(f"{_SHARED_MEMORY_DIRECTORY}/{name}"):
                descriptor = os.open(shared_path, os.O_RDWR)
        if descriptor is None:
            descriptor, path = tempfile.mkstemp(prefix=name, dir=_SHARED_MEMORY_DIRECTORY)
            Path(path).unlink()
            os.ftruncate(descriptor, size_bytes)
            with atomic_write(address_path) as temporary_path:
                temporary_path.write_text(f"/proc/{os.getpid()}/fd/{descriptor}")
    return descriptor
