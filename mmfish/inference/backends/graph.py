"""Runs one ONNX graph on OpenVINO or ONNX Runtime."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Literal, get_args

import numpy as np

from mmfish.errors import MmfishError
from mmfish.extras import require_modules
from mmfish.inference.backends.batched_graph import BatchedGraph, Graph
from mmfish.inference.backends.openvino_graph import OpenVinoGraph, OpenVinoNetwork

logger = logging.getLogger(__name__)

Runtime = Literal["auto", "openvino", "onnxruntime", "cuda"]
CUDA_PROVIDER = "CUDAExecutionProvider"
graph_thread_count = ContextVar("thread_count", default=0)  # 0 selects the runtime's default
_substitutes: ContextVar[Mapping[SharedGraph, Graph]] = ContextVar("substitutes")


@contextmanager
def limit_graph_threads(thread_count: int) -> Iterator[None]:
    """Give `thread_count` intra-op threads to each graph loaded or called in the block."""
    token = graph_thread_count.set(thread_count)
    try:
        yield
    finally:
        graph_thread_count.reset(token)


@contextmanager
def substitute_graphs(substitutes: Mapping[SharedGraph, Graph]) -> Iterator[None]:
    """Redirect this thread's calls of the given graphs, inside the block."""
    token = _substitutes.set(substitutes)
    try:
        yield
    finally:
        _substitutes.reset(token)


class ThreadSafeGraph:
    """Gives each concurrent call its own instance, which `load` compiles for a thread count."""

    def __init__(self, load: Callable[[int], Graph], instance: Graph | None = None) -> None:
        self._load = load
        self._idle = {graph_thread_count.get(): [instance] if instance else []}

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        idle = self._idle.setdefault(graph_thread_count.get(), [])
        try:
            instance = idle.pop()
        except IndexError:
            instance = self._load(graph_thread_count.get())
        outputs = instance(inputs)
        idle.append(instance)
        return outputs


class SharedGraph:
    """A model's graph. It is thread-safe, and `mmfish.inference.race` may accelerate it."""

    def __init__(self, onnx: bytes, runtime: Runtime) -> None:
        self.onnx, self.runtime = onnx, runtime
        self.default = load_graph(onnx, runtime)  # in float32
        self.is_on_gpu = isinstance(self.default, BatchedGraph)
        if not self.is_on_gpu:
            self.default = ThreadSafeGraph(lambda _: load_graph(onnx, runtime), self.default)
        self.accelerated: Mapping[tuple[int, ...], Graph] = {}  # by input shape, without its batch

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        substitute = _substitutes.get({}).get(self)
        return substitute(inputs) if substitute else self.run_with(self.accelerated, inputs)

    def run_with(
        self, accelerated: Mapping[tuple[int, ...], Graph], inputs: np.ndarray
    ) -> list[np.ndarray]:
        return accelerated.get(inputs.shape[1:], self.default)(inputs)


def load_graph(onnx: bytes, runtime: Runtime) -> Graph:
    """Compile a serialized ONNX graph that has one input.

    Args:
        onnx: The content of an .onnx file.
        runtime: "auto" prefers CUDA, then ONNX Runtime on the CPU, which starts faster than
            OpenVINO.

    Returns:
        A function from the input array to the output arrays. It is not thread-safe.
    """
    if runtime not in get_args(Runtime):
        raise MmfishError(
            f"runtime must be one of {', '.join(get_args(Runtime))}, not {runtime!r}."
        )
    if runtime == "openvino" or (runtime == "auto" and find_spec("onnxruntime") is None):
        return OpenVinoGraph(OpenVinoNetwork(onnx), graph_thread_count.get())
    return _load_onnxruntime_graph(onnx, runtime)


def _load_onnxruntime_graph(onnx: bytes, runtime: Runtime) -> Graph:
    extra = "gpu" if runtime == "cuda" else "onnxruntime"
    require_modules(f"The {runtime} runtime", ["onnxruntime"], extra)
    import onnxruntime

    use_cuda = runtime != "onnxruntime" and CUDA_PROVIDER in onnxruntime.get_available_providers()
    if runtime == "cuda" and not use_cuda:
        raise MmfishError("This ONNX Runtime has no CUDA provider. Install mmfish's [gpu] extra.")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = graph_thread_count.get()
    # A model's graphs run in turn, so an idle graph's threads must not spin.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[str | tuple[str, dict[str, str]]] = ["CPUExecutionProvider"]
    if use_cuda:
        onnxruntime.preload_dlls()  # CUDA and cuDNN wheels are not on the loader's search path
        # The default search would benchmark every convolution again for each new image size.
        # TF32 has 10 bits of mantissa, too few for pixel coordinates.
        providers.insert(
            0, (CUDA_PROVIDER, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"})
        )
    session = onnxruntime.InferenceSession(onnx, options, providers=providers)

    # ONNX Runtime falls back to the CPU without raising if the provider fails to initialize.
    if use_cuda and CUDA_PROVIDER not in session.get_providers():
        cause = "ONNX Runtime could not initialize CUDA: check the NVIDIA driver, CUDA and cuDNN."
        if runtime == "cuda":
            raise MmfishError(f'{cause} Pass runtime="onnxruntime" (--runtime) to use the CPU.')
        logger.warning("%s The model runs on the CPU.", cause)
    if runtime == "cuda":
        session.disable_fallback()
    input_name, batch_axis = session.get_inputs()[0].name, session.get_inputs()[0].shape[0]

    def run_session(inputs: np.ndarray) -> list[np.ndarray]:
        return session.run(None, {input_name: inputs})

    is_on_gpu = CUDA_PROVIDER in session.get_providers()
    return BatchedGraph(run_session, batch_axis != 1) if is_on_gpu else run_session
