"""Average precision, IoU and angle error of rotated or upright boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmfish.geometry.boxes import build_target_boxes
from mmfish.geometry.conventions import long_side_first
from mmfish.geometry.rotated import rotated_iou
from mmfish.metrics import keypoints as coco
from mmfish.structures import Fish

# Per image and species, as in Ultralytics' evaluation. COCO's 100 is too low for a school of fish.
MAX_DETECTIONS = 300


class BoxMatches(NamedTuple):
    """D predictions of one or more images. IoU and angle are NaN if unmatched at IoU 0.5."""

    matches: coco.Matches
    ious: np.ndarray  # (D,)
    angle_errors: np.ndarray  # (D,) degrees between the long sides, so at most 90


def compute_box_similarity(
    predictions: Fish, ground_truth: Fish, rotated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return (D, G) IoUs and the (G,) ignored fish, whose overlap is over the prediction's area."""
    targets, is_ignored = build_target_boxes(ground_truth, rotated)
    boxes = predictions.rotated_boxes
    ious = rotated_iou(boxes, targets)
    ious[:, is_ignored] = rotated_iou(boxes, targets[is_ignored], over_first=True)
    return ious, is_ignored


def match_boxes(
    predictions: Fish,
    ground_truth: Fish,
    rotated: bool = True,
    max_detections: int = MAX_DETECTIONS,
) -> BoxMatches:
    """Match the boxes of one image by COCO's rules.

    A prediction that lies mostly on a crowd, or on a fish without a valid box, is ignored.

    Args:
        rotated: False evaluates against the upright boxes.
        max_detections: The limit per species; raised to the number of labeled fish if lower.
    """
    targets, is_ignored = build_target_boxes(ground_truth, rotated)
    predictions = coco.select_top_predictions(
        predictions, max(max_detections, int((~is_ignored).sum()))
    )
    boxes = long_side_first(predictions.rotated_boxes)
    pairwise_ious, _ = compute_box_similarity(predictions, ground_truth, rotated)
    matches, target_indices = coco.match_by_similarity(
        predictions, ground_truth, is_ignored, pairwise_ious
    )
    indices = np.flatnonzero(matches.is_true_positive[:, 0])
    ious, angle_errors = np.full((2, len(predictions)), np.nan)
    ious[indices] = pairwise_ious[indices, target_indices[indices]]
    angle_errors[indices] = np.abs(
        (boxes[indices, 4] - targets[target_indices[indices], 4] + 90) % 180 - 90
    )
    return BoxMatches(matches, ious, angle_errors)


def concatenate_box_matches(parts: Sequence[BoxMatches]) -> BoxMatches:
    """Concatenate the matches of several images."""
    matches, ious, angle_errors = zip(*parts, strict=True)
    return BoxMatches(
        coco.Matches.concatenate(matches), np.concatenate(ious), np.concatenate(angle_errors)
    )


def summarize_boxes(box_matches: BoxMatches, min_score: float) -> dict[str, float]:
    """Return AP over all boxes, and the other metrics over those with score >= `min_score`.

    Without true positives, IoU and angle error take their worst values.
    """
    precisions = coco.summarize_matches(box_matches.matches)
    is_true_positive = box_matches.matches.is_true_positive[:, 0] & (
        box_matches.matches.scores >= min_score
    )
    return {
        **{name: precisions[name] for name in ("AP", "AP50", "AP75")},
        **coco.compute_detection_rates(box_matches.matches, min_score),
        "mean_IoU": float(box_matches.ious[is_true_positive].mean())
        if is_true_positive.any()
        else 0.0,
        "angle_error_deg": float(box_matches.angle_errors[is_true_positive].mean())
        if is_true_positive.any()
        else 90.0,
    }
