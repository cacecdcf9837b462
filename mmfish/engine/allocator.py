"""Keeps freed memory in the process between training steps."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def disable_malloc_trim() -> None:
    """Stop glibc from unmapping large tensors, which causes page faults at every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**30)
        # Other threads allocate from 64 MiB heaps, which are unmapped unless the pad covers one.
        mallopt(M_TOP_PAD, 2**27)
