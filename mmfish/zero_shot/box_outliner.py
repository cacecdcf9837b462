"""Outlines the fish in labeled boxes with SAM."""

from __future__ import annotations

import numpy as np

from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.tracing import trace_logits
from mmfish.zero_shot.networks import Segmenter
from mmfish.zero_shot.predictor import MAX_SIDE

# Both chosen empirically.
_BOX_MARGIN = 0.05  # of a box's longer side; the mask is cleared beyond it
_MIN_BOX_COVERAGE = 0.7  # the diagonal of an outline over that of its box; less is part of a fish


class SamBoxOutliner:
    """A `mmfish.autolabel.boxes.BoxOutliner`."""

    def __init__(self, segmenter: str) -> None:
        self.segmenter = Segmenter(segmenter)

    def __call__(
        self, pixels: np.ndarray, boxes: np.ndarray
    ) -> list[tuple[np.ndarray | None, float]]:
        scale = min(MAX_SIDE / max(pixels.shape), 1)
        boxes = boxes * scale
        masks = self.segmenter(ImagePyramid(pixels).resize(scale), boxes)
        results = []
        for box, (logits, predicted_iou) in zip(boxes, masks, strict=True):
            outline = _trace_in_box(logits, box)
            quality = float(np.clip(predicted_iou, 0, 1))
            results.append((None if outline is None else outline / scale, quality))
        return results


def _trace_in_box(logits: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    size = box[2:] - box[:2]
    margin = 1 + _BOX_MARGIN * size.max()
    low, high = (
        np.maximum(corner, 0).astype(int) for corner in (box[:2] - margin, box[2:] + margin)
    )
    window = logits[low[1] : high[1] + 1, low[0] : high[0] + 1]
    if not (window.size and (polygons := trace_logits(window))):
        return None
    is_whole = np.hypot(*np.ptp(polygons[0], axis=0)) >= _MIN_BOX_COVERAGE * np.hypot(*size)
    return polygons[0] + low if is_whole else None
