"""glibc allocator settings that let a step or a batch reuse the previous one's memory."""

import ctypes
import platform

# Parameters of mallopt, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def disable_malloc_trimming() -> None:
    """Retain freed memory in the heap. By default glibc unmaps it, which causes page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
