"""Precision, recall, F1, fit and AP of rotated boxes."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from mmfish.metrics.boxes import BoxMatches, concatenate_box_matches, match_boxes, summarize_boxes
from mmfish.metrics.keypoints import calibrate_score_threshold
from mmfish.registry import METRICS
from mmfish.structures import Fish


@METRICS.register_module()
class RotatedBoxMetric(BaseMetric):
    """Matches predicted rotated boxes to the labeled ones.

    Args:
        min_score: The score threshold of all metrics except AP. By default it maximizes F1.
        rotated: False evaluates against the labels' upright boxes.
    """

    default_prefix = "fish"

    def __init__(
        self, min_score: float | None = None, rotated: bool = True, prefix: str | None = None
    ) -> None:
        super().__init__(prefix=prefix)
        self.min_score, self.rotated = min_score, rotated

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results.extend(
            match_boxes(
                Fish(**sample["pred_instances"]), Fish(**sample["gt_instances"]), self.rotated
            )
            for sample in data_samples
        )

    def compute_metrics(self, results: list[BoxMatches]) -> dict[str, float]:
        matches = concatenate_box_matches(results)
        min_score = (
            calibrate_score_threshold(matches.matches) if self.min_score is None else self.min_score
        )
        metrics = {**summarize_boxes(matches, min_score), "min_score": min_score}
        if not self.rotated:
            del metrics["angle_error_deg"]
        return metrics
