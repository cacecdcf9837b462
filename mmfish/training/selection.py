"""Selects the packaged config for a label set, and validates the overrides for it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmfish.errors import MmfishError
from mmfish.inference.model import Task, validate_fish_size
from mmfish.inference.model_directory import ModelDirectory
from mmfish.io.labels.export import count_features
from mmfish.shape.keypoint_stats import MAX_SCALE, is_cropped
from mmfish.shape.skeleton_inference import resolve_head
from mmfish.structures import LabelSet

logger = logging.getLogger(__name__)

# Each name is a packaged config. The first model of a task is its default.
MODEL_TASKS = {
    "anchor_fish_pico": Task.KEYPOINTS,
    "anchor_fish_nano": Task.KEYPOINTS,
    "anchor_fish_vgg16": Task.KEYPOINTS,
    "rotated_topdown": Task.KEYPOINTS,
    "centroid_topdown": Task.KEYPOINTS,
    "fish_unet_nano": Task.MASKS,
    "dilated_unet": Task.MASKS,
    "r_yolo": Task.BOXES,
    "fish_detector_nano": Task.BOXES,
}
UPRIGHT_BOX_MODEL = "fish_detector_nano"  # the default for labels that have only upright boxes
TOP_DOWN_MODEL = "rotated_topdown"
UNPRUNED_MODEL = "anchor_fish_nano"  # the default keypoint model until mmfish 0.5
# The default for fine-tuning, by the `kind` in the manifest of `init`.
_FINE_TUNING_MODELS = {
    "keypoints": "anchor_fish_pico",
    "topdown": TOP_DOWN_MODEL,
    "masks": "fish_unet_nano",
    "boxes": "r_yolo",
    "upright_boxes": UPRIGHT_BOX_MODEL,
}
_SUPPORTED_OVERRIDES = {
    Task.KEYPOINTS: ("head", "tail", "pairs", "mirror", "fish_size", "scale"),
    Task.MASKS: (),
    Task.BOXES: ("mirror", "fish_size", "scale"),
}
MAX_SCALE_OVERRIDE = 4 * MAX_SCALE  # enlarges a 3 px fish to the detectors' 48 px
MIN_SCALED_SIDE = 16  # pixels: one cell of the detectors' coarsest feature map


@dataclass(frozen=True)
class Overrides:
    """Values that replace those inferred from the labels."""

    head: str | None = None  # keypoint name
    tail: str | None = None  # keypoint name
    pairs: Sequence[Sequence[str]] | None = None  # (left, right) keypoint names that a flip swaps
    mirror: bool | None = None  # whether training may flip images
    fish_size: float | None = None  # median fish length in pixels
    scale: float | None = None  # resize factor of the images

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}


def validate_model_name(name: str) -> None:
    if name not in MODEL_TASKS:
        raise MmfishError(f"There is no model {name!r}. The models: {', '.join(MODEL_TASKS)}.")


def select_model(name: str | None, labels: LabelSet, init: ModelDirectory | None) -> str:
    """Return `name` if `labels` can train it, or else the default for `init` and `labels`."""
    features, tasks = count_features(labels), []
    if labels.concatenate_fish().labeled.any():
        tasks.append(Task.KEYPOINTS)
    if features["outlines"] or any(frame.mask_path for frame in labels.frames):
        tasks.append(Task.MASKS)
    has_orientation = bool(tasks or features["rotated boxes"])
    if not has_orientation and not features["boxes"]:
        raise MmfishError(f"{labels.source} has no keypoints, masks or boxes.")
    tasks.append(Task.BOXES)

    if name is None and init is not None:
        name = _FINE_TUNING_MODELS.get(init.kind)
        if init.kind == "keypoints" and b"pruned_channels" not in init.read_file("config.json"):
            name = UNPRUNED_MODEL
    if name is None and not has_orientation:
        name = UPRIGHT_BOX_MODEL
    if name is None and is_cropped(labels):
        name = TOP_DOWN_MODEL
    if name is None:
        return next(model for model, task in MODEL_TASKS.items() if task is tasks[0])
    validate_model_name(name)
    if MODEL_TASKS[name] not in tasks:
        raise MmfishError(f"{labels.source} has no {MODEL_TASKS[name].value}, which {name} learns.")
    if not has_orientation and name != UPRIGHT_BOX_MODEL:
        raise MmfishError(
            f"{labels.source} has no rotated boxes, which {name} learns. Its upright boxes train "
            f"{UPRIGHT_BOX_MODEL}."
        )
    return name


def get_config_name(model: str, labels: LabelSet) -> str:
    """Return the packaged config of `model`. Crops of one fish need no first stage."""
    return f"{model}_crops" if model == TOP_DOWN_MODEL and is_cropped(labels) else model


def validate_overrides(overrides: Overrides, model: str, labels: LabelSet) -> None:
    """Reject overrides that `model` does not use, and sizes that do not fit the images."""
    task = MODEL_TASKS[model]
    if unused := [name for name in overrides.to_dict() if name not in _SUPPORTED_OVERRIDES[task]]:
        raise MmfishError(f"{model} learns {task.value}, and takes no {' or '.join(unused)}.")
    largest_size = max(((frame.width, frame.height) for frame in labels.frames), key=max)
    validate_fish_size(overrides.fish_size, largest_size)
    min_scale = MIN_SCALED_SIDE / max(*largest_size, MIN_SCALED_SIDE)
    if overrides.scale is not None and not min_scale <= overrides.scale <= MAX_SCALE_OVERRIDE:
        raise MmfishError(
            f"scale (--scale) must be from {min_scale:.3g} to {MAX_SCALE_OVERRIDE:g} for these "
            f"images, not {overrides.scale:g}."
        )


def find_head_source(labels: LabelSet, overrides: Overrides, model: str) -> str | None:
    """Return what tells head from tail (see `resolve_head`), or None for a model without points."""
    if MODEL_TASKS[model] is not Task.KEYPOINTS:
        return None
    names = {"head": overrides.head, "tail": overrides.tail}
    indices: dict[str, Any] = {
        end: labels.skeleton.get_index(name) for end, name in names.items() if name is not None
    }
    skeleton, source = resolve_head(replace(labels, skeleton=replace(labels.skeleton, **indices)))
    if source == "guess":
        logger.warning(
            "Neither the keypoint names nor motion tell which end is the head, so %r is a guess "
            "and headings may be reversed. Pass Overrides(head=NAME) (--head NAME).",
            skeleton.names[skeleton.head or 0],
        )
    return source
