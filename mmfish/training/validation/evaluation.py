"""Evaluates an exported model of any task."""

from collections.abc import Callable
from typing import Any

from mmfish.inference.model import Model, Task
from mmfish.inference.pool import ModelPool
from mmfish.structures import LabelSet
from mmfish.training.validation.base import EvaluationResult
from mmfish.training.validation.boxes import evaluate_boxes
from mmfish.training.validation.keypoints import evaluate_keypoints
from mmfish.training.validation.masks import evaluate_masks

_EVALUATORS: dict[Task, Callable[[ModelPool[Any], LabelSet, bool], EvaluationResult]] = {
    Task.KEYPOINTS: evaluate_keypoints,
    Task.MASKS: evaluate_masks,
    Task.BOXES: evaluate_boxes,
}


def evaluate_model(
    pool: ModelPool[Model], labels: LabelSet, calibrate: bool = False
) -> EvaluationResult:
    """Score every frame of `labels`. With `calibrate`, use the threshold with the best F1."""
    return _EVALUATORS[pool.model.task](pool, labels, calibrate)
