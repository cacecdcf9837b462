"""COCO keypoint AP and the fraction of valid shapes."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from mmfish.metrics.keypoints import MAX_DETECTIONS, Matches, match_fish, summarize_matches
from mmfish.metrics.similarity import DEFAULT_OKS_SIGMA
from mmfish.registry import METRICS
from mmfish.structures import Fish


@METRICS.register_module()
class FishKeypointMetric(BaseMetric):
    """COCO keypoint AP, averaged over species.

    Args:
        sigma: The OKS sigma of every keypoint.
        max_detections: The number of predictions evaluated per image.
    """

    default_prefix = "fish"

    def __init__(
        self,
        sigma: float = DEFAULT_OKS_SIGMA,
        max_detections: int = MAX_DETECTIONS,
        prefix: str | None = None,
    ) -> None:
        super().__init__(prefix=prefix)
        self.sigma, self.max_detections = sigma, max_detections

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            predictions, ground_truth = (
                Fish(**sample["pred_instances"]),
                Fish(**sample["gt_instances"]),
            )
            shape = sample["prior"].shape
            self.results.append(
                match_fish(predictions, ground_truth, shape, self.sigma, self.max_detections)
            )

    def compute_metrics(self, results: list[Matches]) -> dict[str, float]:
        return summarize_matches(Matches.concatenate(results))
