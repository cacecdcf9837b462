import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mmfish.inference.backends.batched_graph import MAX_BATCH_SIZE, BatchedGraph


@pytest.mark.parametrize("has_batch_axis", [True, False])
def test_concurrent_calls_get_their_own_rows_from_batches_of_one_size(has_batch_axis):
    batch_sizes = []

    def run_graph(batch):
        batch_sizes.append(len(batch))
        time.sleep(0.002)
        return [batch[:, 0, 0, 0], batch[:, :, 0].reshape(-1, 3)]

    rng = np.random.default_rng(0)
    calls = [
        rng.integers(256, size=(1 + i % 3, 4 + i % 2, 4, 3), dtype=np.uint8) for i in range(24)
    ]
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(BatchedGraph(run_graph, has_batch_axis), calls))

    assert set(batch_sizes) == {MAX_BATCH_SIZE if has_batch_axis else 1}
    for call, outputs in zip(calls, results, strict=True):
        for actual, expected in zip(outputs, run_graph(call), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_error_reaches_every_caller():
    graph = BatchedGraph(lambda batch: 1 / 0, has_batch_axis=True)
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(graph, np.zeros((1, 4, 4, 3))) for _ in range(8)]
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures)
