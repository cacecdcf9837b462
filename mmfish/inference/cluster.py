"""Runs independent tasks on a Dask cluster: local processes, or the workers of a scheduler."""

from __future__ import annotations

import logging
import sys
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import cv2
import dask
from distributed import Client, KilledWorker, LocalCluster, as_completed, get_worker

from mmfish.errors import MmfishError
from mmfish.inference.workers import count_usable_cores, limit_cores
from mmfish.progress import ProgressCallback, redirect_progress

Result = TypeVar("Result")
PROGRESS_INTERVAL_SECONDS = 1  # between a task's messages to the scheduler
_LOCAL_CONFIG = {
    # Dask always starts HTTP servers. Without routes, they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,  # a task waits for the first idle worker
    "distributed.worker.profile.enabled": False,
}


def run_tasks(
    tasks: Sequence[Callable[[], Result]],
    worker_count: int,
    scheduler: str | None,
    report_progress: ProgressCallback,
) -> Generator[tuple[int, Result | None], None, None]:
    """Yield the index and the result of each task as it ends. Dask repeats that of a dead worker.

    Args:
        tasks: Picklable calls, in order of priority. The result is None if one kills its workers.
        worker_count: The number of local processes, which share the cores equally.
        scheduler: The address or the scheduler file of a cluster to use instead. A task then has
            one thread of a worker.
        report_progress: Receives the progress of the tasks.
    """
    core_count = 1 if scheduler else max(count_usable_cores() // worker_count, 1)
    topic = f"mmfish-{uuid.uuid4().hex}"
    with _connect_scheduler(scheduler) if scheduler else _start_cluster(worker_count) as client:
        client.subscribe_topic(topic, lambda event: report_progress(*event[1]))
        indices, interrupted = {}, []
        for index, task in enumerate(tasks):
            future = client.submit(_run_task, task, core_count, topic, pure=False, priority=-index)
            indices[future] = index
        for future in as_completed(indices, loop=client.loop):
            try:
                yield indices[future], future.result()
            except KilledWorker:
                interrupted.append(indices[future])
            future.release()  # else Dask computes it again if its worker dies
        # Dask blames every task of a dead worker, so each gets one more attempt by itself.
        for index in interrupted:
            future = client.submit(_run_task, tasks[index], core_count, topic, pure=False)
            try:
                yield index, future.result()
            except KilledWorker:
                yield index, None


def _run_task(task: Callable[[], Result], core_count: int, topic: str) -> Result:
    worker, last_report_time = get_worker(), 0.0

    def report_progress(fraction: float | None, message: str) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time > PROGRESS_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            worker.log_event(topic, [fraction, message])

    cv2.setNumThreads(core_count)
    with limit_cores(core_count), redirect_progress(report_progress):
        return task()


@contextmanager
def _connect_scheduler(scheduler: str) -> Iterator[Client]:
    is_file = scheduler.lower().endswith(".json")
    if is_file and not Path(scheduler).is_file():  # Dask would wait for it without a timeout
        raise MmfishError(f"The scheduler file {scheduler} does not exist.")
    options = {"scheduler_file" if is_file else "address": scheduler}
    try:
        client = Client(**options, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MmfishError(f"Cannot connect to the Dask scheduler {scheduler}: {error}") from error
    with client:
        try:
            yield client
        except (OSError, CancelledError) as error:
            raise MmfishError(
                f"The connection to the Dask scheduler {scheduler} was lost. Repeat the command "
                "to continue."
            ) from error


@contextmanager
def _start_cluster(worker_count: int) -> Iterator[Client]:
    """Start worker processes on loopback. Temporary TLS keys keep other local accounts out."""
    with ExitStack() as stack:
        # A spawned worker imports __main__, which would run a user's unguarded script again.
        stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        sys.modules["__main__"] = ModuleType("__main__")
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        cluster = LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",  # None would take port 8787
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))
