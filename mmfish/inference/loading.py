"""Loads a model directory of any kind."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from mmfish.errors import MmfishError
from mmfish.inference.backends.graph import Runtime
from mmfish.inference.model import Model
from mmfish.inference.model_directory import ModelDirectory


class _FirstStage(msgspec.Struct):
    kind: str
    settings: dict[str, Any]


class _TopDownSettings(msgspec.Struct):
    first_stage: _FirstStage | None


def load_model(path: str | Path, runtime: Runtime = "auto") -> Model:
    """Load the model directory at `path`, with its graphs on `runtime`."""
    return _build_model(ModelDirectory.open(Path(path)), runtime)


def _build_model(directory: ModelDirectory, runtime: Runtime) -> Model:
    if directory.kind not in _BUILDERS:
        raise MmfishError(
            f"{directory.path} is a {directory.kind!r} model, which needs a newer mmfish."
        )
    return _BUILDERS[directory.kind](directory, runtime)


def _build_anchor_fish_model(directory: ModelDirectory, runtime: Runtime) -> Model:
    from mmfish.inference.keypoints import AnchorFishModel

    return AnchorFishModel(directory, runtime)


def _build_mask_model(directory: ModelDirectory, runtime: Runtime) -> Model:
    from mmfish.inference.masks import MaskModel

    return MaskModel(directory, runtime)


def _build_box_model(directory: ModelDirectory, runtime: Runtime) -> Model:
    from mmfish.inference.boxes import RotatedBoxModel

    return RotatedBoxModel(directory, runtime)


def _build_upright_box_model(directory: ModelDirectory, runtime: Runtime) -> Model:
    from mmfish.inference.boxes import UprightBoxModel

    return UprightBoxModel(directory, runtime)


def _build_topdown_model(directory: ModelDirectory, runtime: Runtime) -> Model:
    from mmfish.inference.topdown import CropModel, TopDownModel

    first_stage = directory.parse_settings(_TopDownSettings).first_stage
    if first_stage is None:
        return CropModel(directory, runtime)
    nested = replace(directory, kind=first_stage.kind, settings=first_stage.settings)
    return TopDownModel(directory, runtime, _build_model(nested, runtime))


# By the manifest's `kind`. A manifest only selects from this table; it never names an import.
# Each builder imports only its own model class, which shortens start-up.
_BUILDERS: dict[str, Callable[[ModelDirectory, Runtime], Model]] = {
    "keypoints": _build_anchor_fish_model,
    "topdown": _build_topdown_model,
    "masks": _build_mask_model,
    "boxes": _build_box_model,
    "upright_boxes": _build_upright_box_model,
}
