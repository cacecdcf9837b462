"""Selects a faster runtime and precision for a model's graphs, by timing them on this machine.

A candidate is used only for the input shapes that it was timed on, and only if its fish agree with
those of float32 on the job's own images. Timings are cached; the agreement is checked each time.
"""

from __future__ import annotations

import hashlib
import logging
import platform
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version

import msgspec
import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from mmfish.errors import MmfishError
from mmfish.geometry.points import to_complex
from mmfish.inference.backends.graph import (
    Graph,
    SharedGraph,
    ThreadSafeGraph,
    limit_graph_threads,
    substitute_graphs,
)
from mmfish.inference.backends.openvino_graph import (
    OpenVinoGraph,
    OpenVinoNetwork,
    Precision,
    get_core,
)
from mmfish.io.atomic import write_atomically
from mmfish.structures import Fish

logger = logging.getLogger(__name__)

# All chosen empirically.
TIMED_CALLS = 4  # of each candidate on each input; only the fastest counts
MIN_SPEEDUP = 1.1  # over the current runtime; a smaller one may be timing noise
MIN_FISH_COUNT = 4  # in the sample; fewer cannot show that a candidate agrees with float32
# Limits of the median and the 90th percentile of the differences from float32.
MAX_POINT_ERRORS = 0.005, 0.02  # body lengths
MAX_SCORE_ERRORS = 0.015, 0.05
SCORE_MARGIN = 0.1  # below `min_score`, so that a fish just above it still has a counterpart


def select_fastest_backends(
    graphs: Iterable[SharedGraph],
    predict: Callable[[np.ndarray, float], Fish],
    images: Sequence[np.ndarray],
    min_score: float,
) -> None:
    """Set `accelerated` in each of `graphs`.

    Args:
        graphs: Those that `predict` calls.
        predict: Takes one of `images` and a score threshold.
        images: A sample of the images that will be predicted.
        min_score: The fish with this score must agree with float32.
    """
    calls: dict[SharedGraph, list[np.ndarray]] = {graph: [] for graph in graphs}

    def record_call(graph: SharedGraph, inputs: np.ndarray) -> list[np.ndarray]:
        calls[graph].append(inputs)
        return graph.default(inputs)

    with substitute_graphs({graph: partial(record_call, graph) for graph in calls}):
        expected = [predict(image, min_score) for image in images]
    if sum(map(len, expected)) < MIN_FISH_COUNT:
        return
    for graph, inputs in calls.items():
        graph.accelerated = {}
        counts = Counter(batch.shape[1:] for batch in inputs)
        shapes = [shape for shape, count in counts.most_common(2) if 2 * count >= len(images)]
        if not shapes:
            continue
        examples = [batch for batch in inputs if batch.shape[1:] == shapes[0]][: len(images)]
        build_candidate = cache(partial(_build_candidate, graph.onnx))
        for precision in _rank_precisions(graph, build_candidate, examples):
            accelerated = dict.fromkeys(shapes, build_candidate(precision))
            with substitute_graphs({graph: partial(graph.run_with, accelerated)}):
                actual = [predict(image, max(min_score - SCORE_MARGIN, 0)) for image in images]
            if do_results_agree(expected, actual):
                logger.debug("Inputs of %s run on OpenVINO in %s.", shapes, precision)
                graph.accelerated = accelerated
                break


def do_results_agree(expected: Sequence[Fish], actual: Sequence[Fish]) -> bool:
    """Compare each expected fish with the nearest actual one of its image."""
    errors = []
    for reference, fish in zip(expected, actual, strict=True):
        if reference and not fish:
            return False
        if reference:
            distances = np.abs(_get_points(reference)[:, None] - _get_points(fish)).mean(axis=2)
            score_errors = np.abs(fish.scores[distances.argmin(axis=1)] - reference.scores)
            errors.append([distances.min(axis=1) / reference.rotated_boxes[:, 2], score_errors])
    quantiles = np.quantile(np.hstack(errors), (0.5, 0.9), axis=1).T
    return bool((quantiles <= (MAX_POINT_ERRORS, MAX_SCORE_ERRORS)).all())


def _get_points(fish: Fish) -> np.ndarray:
    """Return (N, P) complex keypoints, or the corners of boxes."""
    return to_complex(fish.keypoints if fish.keypoints.size else fish.boxes.reshape(-1, 2, 2))


def _build_candidate(onnx: bytes, precision: Precision) -> Graph:
    return ThreadSafeGraph(partial(OpenVinoGraph, OpenVinoNetwork(onnx, precision)))


def _rank_precisions(
    graph: SharedGraph, build_candidate: Callable[[Precision], Graph], examples: list[np.ndarray]
) -> list[Precision]:
    """Return the OpenVINO precisions that are faster than `graph.default`, fastest first."""
    get_property = partial(get_core().get_property, "CPU")
    machine = platform.node(), get_property("FULL_DEVICE_NAME"), version("openvino")
    key = hashlib.sha256(graph.onnx + repr((machine, examples[0].shape[1:])).encode()).hexdigest()
    path = user_cache_path("mmfish") / "runtimes" / f"{key}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=list[Precision])

    precisions: list[Precision] = ["f32", "int8"]
    if "BF16" in get_property("OPTIMIZATION_CAPABILITIES"):
        precisions.append("bf16")
    runs: dict[Precision | None, Graph] = {None: graph.default}
    with limit_graph_threads(1):  # so that the ranking does not depend on the worker count
        for precision in precisions:
            with suppress(RuntimeError):  # OpenVINO cannot compile every graph at every precision
                build_candidate(precision)(examples[0])
                runs[precision] = build_candidate(precision)
        times = [
            [[_time_call(run, example) for run in runs.values()] for example in examples]
            for _ in range(TIMED_CALLS)
        ]
    seconds = dict(zip(runs, np.min(times, axis=0).sum(axis=0), strict=True))
    ranking = [name for name in seconds if name and MIN_SPEEDUP * seconds[name] < seconds[None]]
    ranking.sort(key=seconds.__getitem__)
    # If several processes race at once, all use the ranking of the first to finish.
    with suppress(OSError, MmfishError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / "lock"):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(path.read_bytes(), type=list[Precision])
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(msgspec.json.encode(ranking))
    return ranking


def _time_call(graph: Graph, inputs: np.ndarray) -> float:
    start = time.perf_counter()
    graph(inputs)
    return time.perf_counter() - start
