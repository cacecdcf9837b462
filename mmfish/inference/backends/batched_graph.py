"""Merges the concurrent calls of a graph into batches of a fixed size, for a GPU."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Lock

import numpy as np

# Pixels in one batch: five 288x176 frames, or `MAX_BATCH_SIZE` crops. Not tuned on a GPU.
BATCH_PIXELS, MAX_BATCH_SIZE = 2**18, 64

Graph = Callable[[np.ndarray], list[np.ndarray]]


def run_padded_batches(graph: Graph, inputs: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Run `graph` on batches of exactly `batch_size`. Each input has the same number of rows."""
    batches = np.resize(inputs, (-(-len(inputs) // batch_size), batch_size, *inputs.shape[1:]))
    outputs = map(np.concatenate, zip(*map(graph, batches), strict=True))
    padded_count = len(batches) * batch_size
    return [output[: len(output) // padded_count * len(inputs)] for output in outputs]


class BatchedGraph:
    """Thread-safe. The calls that arrive while `graph` runs form the next batch.

    A fixed batch size spares cuDNN a new plan for each call, and makes a result independent of the
    calls that share its batch. A graph without a batch axis runs one call at a time.
    """

    def __init__(self, graph: Graph, has_batch_axis: bool) -> None:
        self._graph, self._has_batch_axis = graph, has_batch_axis
        self._pending: dict[Future[list[np.ndarray]], np.ndarray] = {}
        self._lock = Lock()

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        future: Future[list[np.ndarray]] = Future()
        self._pending[future] = inputs
        with self._lock:
            if not future.done():
                self._run_pending_calls(future)
        return future.result()

    def _run_pending_calls(self, first: Future[list[np.ndarray]]) -> None:
        """Run `first`, and the other pending calls with its image size."""
        shape = self._pending[first].shape[1:]
        futures = [f for f, inputs in self._pending.copy().items() if inputs.shape[1:] == shape]
        calls = [self._pending.pop(future) for future in futures]
        batch_size = min(max(BATCH_PIXELS // (shape[0] * shape[1]), 1), MAX_BATCH_SIZE)
        try:
            inputs = np.concatenate(calls)
            outputs = run_padded_batches(
                self._graph, inputs, batch_size if self._has_batch_axis else 1
            )
        except BaseException as error:
            for future in futures:
                future.set_exception(error)
            return
        ends = np.cumsum([len(call) for call in calls[:-1]], dtype=int)
        parts = [np.split(output, ends * (len(output) // len(inputs))) for output in outputs]
        for future, *result in zip(futures, *parts, strict=True):
            future.set_result(result)
