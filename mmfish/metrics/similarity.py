"""Object keypoint similarity (OKS), as COCO defines it."""

from typing import Any

import numpy as np

from mmfish.geometry.boxes import estimate_areas
from mmfish.structures import Fish

# The standard deviation of a keypoint, relative to the square root of the area. It is within
# the range of COCO's values for people (0.025 to 0.107).
DEFAULT_OKS_SIGMA = 0.06


def compute_oks_variance(areas: Any, sigma: float) -> Any:
    """Return the variance of the OKS kernel for `areas`: a number, an array or a tensor."""
    return (2 * sigma) ** 2 * areas


def compute_oks(squared_distances: Any, variances: Any, is_labeled: Any) -> Any:
    """Compute OKS from NumPy arrays or from torch tensors.

    Args:
        squared_distances: (..., K) between predicted and labeled keypoints, without NaN.
        variances: From `compute_oks_variance`, broadcastable to (..., K).
        is_labeled: Boolean, broadcastable to (..., K). Other keypoints are excluded.

    Returns:
        (...) similarities from 0 to 1; 0 where no keypoint is labeled.
    """
    exponents = -squared_distances / (2 * variances)
    similarities = np.exp(exponents) if isinstance(exponents, np.ndarray) else exponents.exp()
    return (similarities * is_labeled).sum(-1) / is_labeled.sum(-1).clip(min=1)


def compute_pairwise_oks(
    keypoints: np.ndarray, ground_truth: Fish, sigma: float = DEFAULT_OKS_SIGMA
) -> np.ndarray:
    """Compute the OKS of every prediction with every labeled fish.

    For a fish with a box and no keypoints, COCO measures the distance to the box, enlarged by
    its own size on each side.

    Args:
        keypoints: (D, K, 2) predicted keypoints.
        ground_truth: G labeled fish.

    Returns:
        (D, G) similarities from 0 to 1.
    """
    predicted = keypoints[:, None]
    offsets = predicted - ground_truth.keypoints
    is_labeled = ground_truth.labeled
    is_box_only = ~is_labeled.any(axis=1)
    if is_box_only.any():
        boxes = ground_truth.boxes[is_box_only]
        low, high = boxes[:, None, :2], boxes[:, None, 2:]
        offsets[:, is_box_only] = predicted - predicted.clip(2 * low - high, 2 * high - low)
        is_labeled = is_labeled | is_box_only[:, None]
    squared_distances = (offsets**2).sum(axis=-1)
    squared_distances[np.isnan(squared_distances)] = np.inf
    variances = compute_oks_variance(estimate_areas(ground_truth)[:, None] + np.spacing(1), sigma)
    return compute_oks(squared_distances, variances, is_labeled)
