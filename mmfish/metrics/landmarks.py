"""Per-keypoint metrics: PCK, AUC, EPE, NME, visibility F1 and head-tail orientation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmfish.geometry.points import compute_bounds, compute_spans, to_complex
from mmfish.geometry.upright import compute_box_lengths
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import VISIBLE, Fish

# Fractions of the longer box side: MMPose's usual 0.2 and its default 0.05.
PCK_THRESHOLDS = (0.2, 0.05)
AUC_PIXELS = 30 * np.arange(20) / 20  # MMPose's thresholds
# The largest mean error of a matched prediction, relative to the fish size. Chosen empirically.
MAX_MATCH_DISTANCE = 0.3


@dataclass(frozen=True)
class KeypointErrors:
    """The keypoint errors of G labeled fish."""

    distances: np.ndarray  # (G, K) pixels; NaN if unlabeled, inf if the fish is unmatched
    pck_lengths: np.ndarray  # (G,) the normalization length of PCK
    lengths: np.ndarray  # (G,) head to tail; NaN without both
    is_oriented: (
        np.ndarray
    )  # (G,) 1 if the predicted orientation is correct, 0 if reversed, else NaN
    visible: np.ndarray  # (G, K) bool
    predicted_visible: np.ndarray  # (G, K) bool

    @classmethod
    def concatenate(cls, parts: Sequence[KeypointErrors]) -> KeypointErrors:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def compute_keypoint_errors(
    predictions: Fish, ground_truth: Fish, stats: KeypointDatasetStats, image_side: int
) -> KeypointErrors:
    """Match the predictions of one image to its labels, and measure the keypoint errors.

    Args:
        stats: Gives the head and tail, and whether images are single-fish crops.
        image_side: Normalizes PCK for single-fish crops. Otherwise the longer box side does.
    """
    ground_truth = ground_truth[~ground_truth.crowd & ground_truth.labeled.any(axis=1)]
    targets, predicted = to_complex(ground_truth.keypoints), to_complex(predictions.keypoints)
    boxes = np.where(
        np.isfinite(ground_truth.boxes), ground_truth.boxes, compute_bounds(ground_truth.keypoints)
    )
    sides = compute_box_lengths(boxes)
    radii = MAX_MATCH_DISTANCE * np.maximum(compute_spans(ground_truth.keypoints), sides)
    if stats.takes_crops:
        sides[:], radii[:] = image_side, np.inf
    target_indices, prediction_indices = _match_keypoints(targets, predicted, radii)

    distances = np.where(ground_truth.labeled, np.inf, np.nan)
    distances[target_indices] = np.abs(predicted[prediction_indices] - targets[target_indices])
    head, tail = stats.skeleton.head, stats.skeleton.tail
    axes, is_oriented = targets[:, head] - targets[:, tail], np.full(len(ground_truth), np.nan)
    agreement = (
        axes[target_indices].conj()
        * (predicted[prediction_indices, head] - predicted[prediction_indices, tail])
    ).real
    is_oriented[target_indices] = np.heaviside(agreement, 0)
    predicted_visible = np.zeros(targets.shape, bool)
    predicted_visible[target_indices] = predictions.visibility[prediction_indices] == VISIBLE
    visible = ground_truth.visibility == VISIBLE
    return KeypointErrors(distances, sides, np.abs(axes), is_oriented, visible, predicted_visible)


def _match_keypoints(
    targets: np.ndarray, predicted: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve a linear assignment. A prediction rotated by 180 degrees still matches its fish."""
    from scipy.optimize import linear_sum_assignment

    if not targets.size or not predicted.size:
        return np.zeros(0, int), np.zeros(0, int)
    coordinates = targets.real[:, None], targets.imag[:, None]
    x, y = ((np.nanmin(part, axis=2) + np.nanmax(part, axis=2)) / 2 for part in coordinates)
    distances, reversed_distances = (
        np.nanmean(np.abs(points[:, None] - predicted), axis=2)
        for points in (targets, 2 * (x + 1j * y) - targets)
    )
    is_near = np.minimum(distances, reversed_distances) <= radii[:, None]
    target_indices, prediction_indices = linear_sum_assignment(np.where(is_near, distances, 1e9))
    return target_indices[is_near[target_indices, prediction_indices]], prediction_indices[
        is_near[target_indices, prediction_indices]
    ]


def summarize_keypoint_errors(
    errors: KeypointErrors, stats: KeypointDatasetStats
) -> dict[str, float]:
    """Return the mean metrics. Unmatched fish count only in PCK, AUC and visibility F1."""
    is_labeled, is_matched = ~np.isnan(errors.distances), np.isfinite(errors.distances)
    normalized = errors.distances / errors.pck_lengths[:, None].clip(1)
    ends = [stats.skeleton.head or 0, stats.skeleton.tail or 0]
    is_true_positive = errors.visible & errors.predicted_visible
    visible_count = errors.visible.sum() + errors.predicted_visible.sum()
    samples = {
        **{f"PCK@{threshold}": normalized[is_labeled] < threshold for threshold in PCK_THRESHOLDS},
        "head_tail_PCK@0.2": normalized[:, ends][is_labeled[:, ends]] < 0.2,
        "AUC": errors.distances[is_labeled][:, None] < AUC_PIXELS,
        "EPE_px": errors.distances[is_matched],
        "NME": (errors.distances / errors.lengths[:, None].clip(1))[is_matched],
        "head_end_right": errors.is_oriented,
        "visibility_F1": np.array(
            [2 * is_true_positive.sum() / visible_count] if visible_count else []
        ),
    }
    finite_samples = {name: values[np.isfinite(values)] for name, values in samples.items()}
    return {name: float(values.mean()) for name, values in finite_samples.items() if values.size}
