"""Settings of the whole process, which the command may change and the Python API must not."""

import atexit
import gc
import platform
import sys

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MAX_FREE_HEAP_BYTES = 2**29
_MIN_MAPPED_BYTES = 2**25
"""The highest value that glibc selects by itself. Setting either threshold stops it from adapting both."""


def tune_process() -> None:
    """Skip the garbage collections at exit, and let glibc reuse freed memory, which saves its page faults."""
    atexit.register(gc.freeze)
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        import ctypes

        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MIN_MAPPED_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_FREE_HEAP_BYTES)
