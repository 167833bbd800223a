"""A disk cache for arrays that are expensive to compute, shared between processes and runs."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from anyface_pl.core.file_io import atomic_write


def load_cached_array(key: str, compute_array: Callable[[], np.ndarray]) -> np.ndarray:
    """Return an array from the user's cache directory, computing and storing it if it is missing.

    Concurrent callers block on a file lock. An unreadable or read-only cache is not an error.

    Args:
        key: A relative path without a suffix, which identifies every input of `compute_array`.
        compute_array: Returns the array.

    Returns:
        The array, memory-mapped and read-only if it was in the cache.
    """
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    cache_path = cache_root / "anyface_pl" / f"{key}.npy"
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(cache_path.with_suffix(".lock")))
        with suppress(OSError, ValueError, EOFError):
            return np.load(cache_path, mmap_mode="r")
        array = compute_array()
        with suppress(OSError), atomic_write(cache_path) as temporary_path:
            np.save(temporary_path, array)
    return array
