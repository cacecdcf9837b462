"""Executes the pending runs in parallel, and records each when it finishes."""

import logging
import multiprocessing
import os
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from pathlib import Path

from experiment_tables.plan import COST_METRICS, Run
from experiment_tables.results import Record, append_record, read_records, write_tables
from mmfish.io.output_guard import guard_directory

logger = logging.getLogger(__name__)

OUTCOME_KEYS = "metrics", "steps", "seconds", "device"


def execute_runs(runs: Sequence[Run], work_dir: Path, worker_count: int) -> int:
    """Execute the runs that have no successful record in `work_dir`, which is locked meanwhile.

    Args:
        worker_count: The number of worker processes; 0 runs in this process.

    Returns:
        The number of failed runs. The next call retries them.
    """
    # Results are keyed by a hash of their inputs, so any earlier content may stay.
    with guard_directory(work_dir, resume_marker="."):
        return _execute_pending_runs(runs, work_dir, worker_count)


def _execute_pending_runs(runs: Sequence[Run], work_dir: Path, worker_count: int) -> int:
    (work_dir / "runs").mkdir(parents=True, exist_ok=True)
    records = read_records(work_dir)
    successful = {record["key"]: record for record in records if "error" not in record}
    recorded_keys = {
        _get_entry_id(record): record["key"] for record in records if "error" not in record
    }
    pending = []
    for run in runs:
        if run.key not in successful or not _has_required_metrics(successful[run.key], run):
            pending.append(run)
            continue
        outcome = {name: successful[run.key][name] for name in OUTCOME_KEYS}
        for entry in run.table_entries:
            if recorded_keys.get(_get_entry_id(entry)) != run.key:
                append_record(work_dir, {**entry, "key": run.key, **outcome})
    logger.info("%d runs, of which %d are done", len(runs), len(runs) - len(pending))
    failure_count = 0
    for count, (run, outcome) in enumerate(
        _iter_outcomes(pending, work_dir / "runs", worker_count), 1
    ):
        for entry in run.table_entries:
            append_record(work_dir, {**entry, "key": run.key, **outcome})
        write_tables(work_dir)
        failure_count += "error" in outcome
        first = run.table_entries[0]
        name = ", ".join([first["table"], *first["row"].values(), f"seed {first['seed']}"])
        state = f"FAILED: {outcome['error']}" if "error" in outcome else f"{outcome['seconds']} s"
        logger.info("[%d/%d] %s (runs/%s): %s", count, len(pending), name, run.key, state)
    return failure_count


def _get_entry_id(entry: Record) -> str:
    names = "table", "title", "setting", "columns", "row", "seed", "version"
    return repr([entry.get(name) for name in names])


def _has_required_metrics(record: Record, run: Run) -> bool:
    """Return whether `record` has the scores and costs that the tables of `run` report."""
    available = record["metrics"].keys()
    return run.metrics & COST_METRICS <= available and bool(
        available - COST_METRICS or not run.metrics - COST_METRICS
    )


def _try_run(run: Run, runs_directory: Path, worker_index: int = 0) -> Record:
    from experiment_tables.training import train_and_test

    try:
        return train_and_test(run, runs_directory / run.key, worker_index)
    except Exception as error:  # record the failure and continue with the other runs
        (runs_directory / run.key).mkdir(exist_ok=True)
        (runs_directory / run.key / "error.txt").write_text(
            traceback.format_exc(), encoding="utf-8"
        )
        return {"error": f"{type(error).__name__}: {error}"}


def _initialize_worker(worker_count: int) -> None:
    """Limit the threads of this worker, and make it exit if its parent is killed."""
    if worker_count > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // worker_count, 1)))
    threading.Thread(
        target=_exit_with_parent, args=[multiprocessing.parent_process()], daemon=True
    ).start()


def _exit_with_parent(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)


def _iter_outcomes(
    runs: list[Run], runs_directory: Path, worker_count: int
) -> Iterator[tuple[Run, Record]]:
    """Yield each run with its outcome. Workers are reused, because their imports are slow.

    Each worker has its own pool, so that a killed worker does not break the others.
    """
    if not worker_count:
        yield from ((run, _try_run(run, runs_directory)) for run in runs)
        return
    pending, pools, spawn = runs[::-1], {}, multiprocessing.get_context("spawn")
    active: dict[Future[Record], tuple[Run, int]] = {}
    while pending or active:
        for worker_index in sorted(
            set(range(worker_count)) - {busy_index for _, busy_index in active.values()}
        )[: len(pending)]:
            if worker_index not in pools:
                pools[worker_index] = ProcessPoolExecutor(
                    1, spawn, _initialize_worker, (worker_count,)
                )
            run = pending.pop()
            active[pools[worker_index].submit(_try_run, run, runs_directory, worker_index)] = (
                run,
                worker_index,
            )
        for future in wait(active, return_when=FIRST_COMPLETED).done:
            run, worker_index = active.pop(future)
            try:
                outcome = future.result()
            except BrokenProcessPool:
                outcome = {"error": "The process was killed, perhaps for lack of memory."}
            if "error" in outcome:  # a CUDA error leaves the process unusable
                pools.pop(worker_index).shutdown()
            yield run, outcome
    for pool in pools.values():
        pool.shutdown()
