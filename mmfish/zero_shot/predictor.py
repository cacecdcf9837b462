"""Zero-shot instance segmentation: a text-prompted detector's boxes, then a SAM mask for each.

The thresholds in this module were chosen empirically.
"""

from __future__ import annotations

import numpy as np
import torch
from torchvision.ops import nms

from mmfish.autolabel.proposals import suppress_duplicate_masks
from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.tracing import trace_logits
from mmfish.structures import Fish
from mmfish.zero_shot.networks import Detector, Segmenter

MAX_SIDE = 1536  # pixels; above the input size of either network
NMS_IOU_THRESHOLD = 0.6
_OWL_MIN_SCORE, _GROUNDING_MIN_SCORE = 0.03, 0.25
# OWL-ViT's scores scale with the scene, so its threshold is clipped to these fractions of the best.
_OWL_THRESHOLD_FRACTIONS = 0.08, 0.2
_MAX_BOXES = 200  # per frame


class ZeroShotPredictor:
    """Maps an (H, W, 3) RGB image to fish with outlines and scores."""

    def __init__(self, detector: str, segmenter: str, prompt: str, min_score: float | None) -> None:
        self.detector, self.segmenter = Detector(detector, prompt), Segmenter(segmenter)
        self.min_score = min_score

    def __call__(self, pixels: np.ndarray) -> Fish:
        scale = min(MAX_SIDE / max(pixels.shape), 1)
        pixels = ImagePyramid(pixels).resize(scale)
        boxes, scores, threshold = detect_boxes(self.detector, pixels, self.min_score)
        masks = self.segmenter(pixels, boxes) if len(boxes) else ()
        outlines, confidences = [], []
        for score, (logits, predicted_iou) in zip(scores, masks, strict=True):
            if polygons := trace_logits(logits):
                outlines.append(polygons[0])
                # A box score ranks the fish, but is uninformative well above the threshold.
                box_confidence = 1 - 0.4 * threshold / max(score, 1e-6)
                confidences.append(box_confidence * np.clip(predicted_iou, 0, 1))
        return suppress_duplicate_masks(outlines, np.array(confidences), pixels.shape[:2], scale)


def detect_boxes(
    detector: Detector, pixels: np.ndarray, min_score: float | None, min_count: int = 0
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the (N, 4) boxes after NMS, their descending (N,) scores, and the score threshold.

    The best `min_count` boxes are returned even if they are below the threshold.
    """
    boxes, scores = detector(pixels)
    if min_score is None:
        min_score = _choose_threshold(detector, float(scores.max(initial=0)))
    rows = nms(torch.tensor(boxes), torch.tensor(scores), NMS_IOU_THRESHOLD).numpy()
    rows = rows[: np.clip(np.sum(scores[rows] >= min_score), min_count, _MAX_BOXES)]
    return boxes[rows], scores[rows], min_score


def _choose_threshold(detector: Detector, best_score: float) -> float:
    if detector.is_grounding:
        return _GROUNDING_MIN_SCORE
    if best_score < _OWL_MIN_SCORE:
        return _OWL_MIN_SCORE
    low, high = (fraction * best_score for fraction in _OWL_THRESHOLD_FRACTIONS)
    return min(max(_OWL_MIN_SCORE, low), high)
