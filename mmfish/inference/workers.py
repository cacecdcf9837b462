"""Threads that each process their own image: one core per image is faster than all cores on one."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from mmfish.inference.backends.graph import graph_thread_count

MAX_WORKERS = 4  # chosen empirically: more wait for the GIL, and each holds an image and graphs
RETAINED_HEAP_BYTES = 31 * 2**20  # just below the limit of glibc's dynamic mmap threshold
Result = TypeVar("Result")
_core_limit = ContextVar("core_limit", default=0)  # 0 for no limit


@contextmanager
def limit_cores(core_count: int) -> Iterator[None]:
    """Make `count_usable_cores` return `core_count` in this thread, inside the block."""
    token = _core_limit.set(core_count)
    try:
        yield
    finally:
        _core_limit.reset(token)


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    if limit := _core_limit.get():
        return limit
    get_affinity = getattr(os, "sched_getaffinity", None)
    return len(get_affinity(0)) if get_affinity else os.cpu_count() or 1


class Workers:
    """Divides `core_count` cores among worker threads and the graphs that they call."""

    def __init__(self, core_count: int) -> None:
        self.worker_count = min(core_count, MAX_WORKERS)
        self.thread_count = core_count // self.worker_count  # of each graph call

    def create_executor(self) -> ThreadPoolExecutor:
        # Once glibc has freed a block this large, it keeps the memory of freed frames. Otherwise it
        # returns that to the system, and each new frame costs hundreds of page faults.
        bytes(RETAINED_HEAP_BYTES)
        return ThreadPoolExecutor(
            self.worker_count, initializer=graph_thread_count.set, initargs=(self.thread_count,)
        )

    def run_tasks(
        self, tasks: Iterable[Callable[[], Result]], prefetch_count: int = 1
    ) -> Iterator[Result]:
        """Yield the result of each task, in order, with `prefetch_count` more tasks queued."""
        pending: deque[Future[Result]] = deque()
        with self.create_executor() as executor:
            for task in tasks:
                pending.append(executor.submit(task))
                if len(pending) > self.worker_count + prefetch_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
