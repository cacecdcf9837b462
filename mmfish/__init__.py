"""Find, pose, track and measure fish.

Every command is a function here. Names are imported on first use, so `import mmfish` is instant.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    from mmfish.apis.calibrate import calibrate as calibrate
    from mmfish.apis.check import check as check
    from mmfish.apis.convert import convert as convert
    from mmfish.apis.curve import curve as curve
    from mmfish.apis.demo import demo as demo
    from mmfish.apis.evaluate import evaluate as evaluate
    from mmfish.apis.export import export as export
    from mmfish.apis.fit_weight import fit_weight as fit_weight
    from mmfish.apis.label import label as label
    from mmfish.apis.marker import marker as marker
    from mmfish.apis.measure import measure as measure
    from mmfish.apis.predict import predict as predict
    from mmfish.apis.report import report as report
    from mmfish.apis.review import review as review
    from mmfish.apis.track import track as track
    from mmfish.apis.train import train as train
    from mmfish.config_paths import config_path as config_path
    from mmfish.errors import MmfishError as MmfishError
    from mmfish.inference.backends.graph import Runtime
    from mmfish.inference.model import Model as Model
    from mmfish.inference.predictions import Predictions as Predictions
    from mmfish.io.labels import read_labels as read_labels
    from mmfish.io.labels import write_labels as write_labels
    from mmfish.structures import Fish as Fish
    from mmfish.structures import LabelSet as LabelSet
    from mmfish.structures import Skeleton as Skeleton
    from mmfish.tracking.online import Tracker as Tracker

COMMAND_NAMES = (
    *("demo", "train", "curve", "export", "evaluate", "predict", "check", "convert", "label"),
    *("review", "measure", "track", "report", "marker", "calibrate", "fit_weight"),
)
_MODULE_OF_NAME = {
    **{name: f"apis.{name}" for name in COMMAND_NAMES},
    "Fish": "structures",
    "LabelSet": "structures",
    "MmfishError": "errors",
    "Model": "inference.model",
    "Predictions": "inference.predictions",
    "Skeleton": "structures",
    "Tracker": "tracking.online",
    "config_path": "config_paths",
    "read_labels": "io.labels",
    "write_labels": "io.labels",
}
__all__ = ["load"]
__all__ += list(_MODULE_OF_NAME)


def load(model: str | Path, runtime: Runtime = "auto") -> Model:
    """Load a trained model. This needs no torch.

    Args:
        model: A model directory, as `train` writes it.
        runtime: "auto", "onnxruntime", "openvino" or "cuda".
    """
    from mmfish.inference.loading import load_model

    return load_model(model, runtime)


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF_NAME:
        return getattr(import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "apis":
        return import_module(f"{__name__}.apis")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
