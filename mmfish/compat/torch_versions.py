"""Calls whose form depends on the version of torch or MMEngine."""

import inspect
import io
from typing import Any

import mmengine.device.utils
import torch


def trace_to_onnx(module: torch.nn.Module, example: torch.Tensor, **options: Any) -> bytes:
    """Export `module` with the TorchScript exporter.

    The `torch.export` exporter gives graphs that run no faster, and takes about 20 times as long,
    which would come out of the training time budget.
    """
    # The torch 2.1 of existing OpenMMLab projects has no such parameter.
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    stream: Any = io.BytesIO()
    with torch.no_grad():
        torch.onnx.export(module, (example,), stream, opset_version=17, **options)
    return stream.getvalue()


def use_device(name: str) -> None:
    """Override the device that MMEngine selected at import. It has no setting for this."""
    mmengine.device.utils.DEVICE = name
