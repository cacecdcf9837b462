"""Measures the time and peak memory of one `mmfish` command in a subprocess."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # at least the parent's memory, so measure before any large import


def measure_command(*arguments: object) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-m", "mmfish", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"mmfish {arguments[0]} failed with wait status {status}.")
    seconds = time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
