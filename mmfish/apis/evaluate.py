"""Scores a model against labels."""

from pathlib import Path

from mmfish.inference.backends.graph import Runtime
from mmfish.inference.model import Model
from mmfish.inference.pool import ModelPool
from mmfish.io.labels.validation import read_validation_labels
from mmfish.training.validation.base import EvaluationResult
from mmfish.training.validation.evaluation import evaluate_model
from mmfish.training.validation.held_out import select_held_out


def evaluate(
    model: Model | str | Path,
    labels: str | Path,
    runtime: Runtime = "auto",
    *,
    include_training: bool = False,
) -> EvaluationResult:
    """Score a model on the labeled images that did not train it.

    Args:
        model: A model directory or a loaded model.
        labels: A label file or directory. Of a set with splits, the val split is used.
        runtime: Executes the graphs of a model directory.
        include_training: Also score the images that trained the model.

    Returns:
        The metrics. Its `problems` lists the records and images that could not be used.
    """
    pool: ModelPool[Model] = ModelPool(model, runtime)
    label_set = read_validation_labels(Path(labels))
    if not include_training:
        label_set = select_held_out(label_set, pool.model.directory.read_training_hashes())
    result = evaluate_model(pool, label_set)
    result.problems[:0] = label_set.problems
    return result
