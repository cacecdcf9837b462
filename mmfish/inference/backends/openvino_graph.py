"""Runs an ONNX graph on OpenVINO, which is up to twice as fast with a static input shape."""

import sys
from functools import cache
from typing import Any, Literal

import numpy as np

Precision = Literal["f32", "bf16", "int8"]
BATCH_PIXELS = 12_500  # in the smallest batch of crops: four 96x32 crops of the refinement stage
BATCH_SIZE_COUNT = 6  # multiples of that batch, each of which costs one compilation
# Each static shape costs one compilation. A mask model needs two: whole images and crops.
MAX_STATIC_SHAPES = 2


class OpenVinoNetwork:
    """An ONNX graph at one `precision`, from which each thread compiles its `OpenVinoGraph`."""

    def __init__(self, onnx: bytes, precision: Precision = "f32") -> None:
        self.model, self._precision = get_core().read_model(onnx), precision
        if precision == "int8":
            from mmfish.inference.backends.quantization import quantize_convolutions

            quantize_convolutions(self.model, lambda model: self.compile_model(model, 1))

    def compile_model(self, model: Any, thread_count: int) -> Any:
        settings = {
            # The default is half precision on some CPUs, which only a checked result may use.
            "INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bf16" else "f32",
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_NUM_THREADS": thread_count,
        }
        if self._precision == "f32":
            # Fused operations round differently with static and dynamic shapes, and which shapes
            # are static depends on the order of calls. Other precisions only have static ones.
            settings["SNIPPETS_MODE"] = "DISABLE"
        return get_core().compile_model(model, "CPU", settings)


class OpenVinoGraph:
    """Runs crops in batches of a few sizes, and compiles the first image shapes statically."""

    def __init__(self, network: OpenVinoNetwork, thread_count: int) -> None:
        self._network, self._thread_count = network, thread_count
        self._requests: dict[tuple[int, ...] | None, Any] = {}  # None is the dynamic shape
        batch_axis, *crop_axes = network.model.input().partial_shape
        self._takes_crops = batch_axis.is_dynamic and all(axis.is_static for axis in crop_axes)

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        if not self._takes_crops:
            is_static = inputs.shape in self._requests or len(self._requests) < MAX_STATIC_SHAPES
            return self._run_batch(inputs, inputs.shape if is_static else None)
        crop_count, *crop_shape = inputs.shape
        step = max(BATCH_PIXELS // (crop_shape[0] * crop_shape[1]), 1)
        parts = []
        for start in range(0, crop_count, BATCH_SIZE_COUNT * step):
            crops = inputs[start : start + BATCH_SIZE_COUNT * step]
            parts.append(self._run_batch(crops, (-(-len(crops) // step) * step, *crop_shape)))
        return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))

    def _run_batch(self, inputs: np.ndarray, shape: tuple[int, ...] | None) -> list[np.ndarray]:
        """Run `inputs` at the start of a batch of the static `shape`, or with a dynamic shape."""
        if shape not in self._requests:
            model = self._network.model.clone()
            if shape:
                model.reshape(list(shape))
            compiled = self._network.compile_model(model, self._thread_count)
            self._requests[shape] = compiled.create_infer_request()
        request = self._requests[shape]
        if shape is None:
            return list(request.infer(inputs, share_inputs=True).values())
        request.get_input_tensor().data[: len(inputs)] = inputs
        return [rows[: len(rows) // shape[0] * len(inputs)] for rows in request.infer().values()]


@cache
def get_core() -> Any:
    return import_openvino().Core()


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, which sends telemetry when imported."""
    converter = "openvino.tools.ovc"
    is_blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_blocked:
            del sys.modules[converter]
    return openvino
