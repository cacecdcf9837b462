"""Exports a trained model as the files of a model directory."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from mmengine.config import Config

from mmfish.compat.torch_versions import trace_to_onnx
from mmfish.errors import MmfishError
from mmfish.inference.backends.graph import load_graph
from mmfish.serialization import encode_json

WEIGHTS = "weights.safetensors"
# Omitted from an exported config, since they contain the user's paths.
PRIVATE_KEYS = (
    "labels",
    "val_labels",
    "work_dir",
    "load_from",
    "experiment_name",
    "detector_folder",
)


class ModelParts(NamedTuple):
    kind: str
    settings: dict[str, Any]
    files: dict[str, bytes]


def export_model_parts(model: Any, config: Config) -> ModelParts:
    """Export a model whose `describe_export` returns its kind, settings and graphs by name.

    A graph is either ONNX bytes, or a tuple of a module, an example input and its dynamic axes.
    """
    if not hasattr(model, "describe_export"):
        raise MmfishError(f"{type(model).__name__} has no decoder that can be exported.")
    model = model.cpu().eval()
    kind, settings, graphs = model.describe_export()
    weights = {name: values.contiguous() for name, values in model.state_dict().items()}
    files = {
        "config.json": encode_json(_remove_private_keys(config.to_dict()), indent=True),
        WEIGHTS: safetensors.torch.save(weights),
    }
    for name, graph in graphs.items():
        if isinstance(graph, bytes):
            files[f"{name}.onnx"] = graph
            continue
        module, example, axes = graph
        outputs, pair = _run_module(module, example), torch.cat([example, example])
        # Outputs hold the rows of each image in turn, unless the head decodes only the first.
        if 0 not in axes and len(_run_module(module, pair)[0]) == 2 * len(outputs[0]):
            example, axes = pair, {0: "images", **axes}
        names = [f"output_{index}" for index in range(len(outputs))]
        files[f"{name}.onnx"] = trace_to_onnx(
            module,
            example,
            input_names=["pixels"],
            output_names=names,
            dynamic_axes={"pixels": axes},
        )
        _verify_graph(name, files[f"{name}.onnx"], module, example)
    return ModelParts(kind, settings, files)


@torch.no_grad()
def _run_module(module: torch.nn.Module, pixels: torch.Tensor) -> list[torch.Tensor]:
    outputs = module(pixels)
    return [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)


def _verify_graph(name: str, graph: bytes, module: torch.nn.Module, example: torch.Tensor) -> None:
    """Compare the graph with `module`, since a runtime's optimizer can silently change it."""
    pixels = torch.randint_like(example, 256)
    outputs = _run_module(module, pixels)
    runtimes: list[Any] = [name for name in ("onnxruntime", "openvino") if find_spec(name)]
    results = [part for runtime in runtimes for part in load_graph(graph, runtime)(pixels.numpy())]
    for output, result in zip(outputs * len(runtimes), results, strict=True):
        # Sorted, since fish whose scores nearly tie may come in either order.
        expected, actual = np.sort(output.numpy(), axis=0), np.sort(result, axis=0)
        if not np.median(np.abs(expected - actual)) <= 0.002 * (1 + np.abs(expected).mean()):
            raise MmfishError(f"The exported {name} graph does not compute what the model does.")


def _remove_private_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: _remove_private_keys(part) for key, part in value.items() if key not in PRIVATE_KEYS
    }
