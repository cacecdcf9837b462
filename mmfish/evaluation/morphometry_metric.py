"""Overlap of masks, and the errors of what is measured on them."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from mmfish.geometry.line_fit import AxisMethod
from mmfish.metrics.masks import MaskScore, evaluate_outlines, summarize_masks
from mmfish.registry import METRICS


@METRICS.register_module()
class MorphometryMetric(BaseMetric):
    """IoU, accuracy, recall, and errors against the line fit of the labeled masks.

    Args:
        method: How the predicted fish are measured; see `mmfish.geometry.line_fit`.
    """

    default_prefix = "fish"

    def __init__(self, method: AxisMethod = "line", prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self.method = method

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            outlines = [outline for [outline] in sample["pred_instances"]["outlines"]]
            self.results.append(evaluate_outlines(outlines, sample["gt_mask"], self.method))

    def compute_metrics(self, results: list[MaskScore]) -> dict[str, float]:
        return summarize_masks(results)
