"""PCK, AUC, EPE, NME, visibility F1, and the fraction of correct headings."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from mmfish.metrics.landmarks import (
    KeypointErrors,
    compute_keypoint_errors,
    summarize_keypoint_errors,
)
from mmfish.registry import METRICS
from mmfish.structures import Fish


@METRICS.register_module()
class FishLandmarkMetric(BaseMetric):
    """Keypoint errors of the predictions with a score of at least `min_score`."""

    default_prefix = "fish"

    def __init__(self, min_score: float = 0.3, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self.min_score = min_score

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for image, sample in zip(data_batch["inputs"], data_samples, strict=True):
            predictions, ground_truth = (
                Fish(**sample["pred_instances"]),
                Fish(**sample["gt_instances"]),
            )
            predictions, self.prior = (
                predictions[predictions.scores >= self.min_score],
                sample["prior"],
            )
            self.results.append(
                compute_keypoint_errors(predictions, ground_truth, self.prior, max(image.shape[:2]))
            )

    def compute_metrics(self, results: list[KeypointErrors]) -> dict[str, float]:
        return summarize_keypoint_errors(KeypointErrors.concatenate(results), self.prior)
