"""Undoes an OpenMP setting of conda-forge's OpenCV that makes training hang under load."""

import ctypes
import sys


def disable_dynamic_threads() -> None:
    """Give each parallel region all the threads that it requests.

    An OpenCV that is built with OpenMP enables dynamic adjustment at import. On a busy machine
    torch's convolutions then get fewer threads, and wait forever at a barrier for the others.
    """
    if sys.platform != "win32" and hasattr(process := ctypes.CDLL(None), "omp_set_dynamic"):
        process.omp_set_dynamic(0)
