"""Upright boxes as (N, 4) arrays of left, top, right and bottom."""

import cv2
import numpy as np

SUBPIXEL_FACTOR = 2  # OpenCV's Soft-NMS takes integer coordinates
# Of `compute_merge_scores`; all chosen empirically.
MIN_PART_INSIDE = 0.8  # the fraction of a part that lies inside the merged box
PART_AREA_LIMITS = 0.15, 0.7  # of that intersection, over the merged box's area
MIN_SPANNED_FRACTION = 0.8  # of the merged box, that the bounds of its two parts cover


def compute_box_lengths(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) long sides."""
    return (boxes[:, 2:] - boxes[:, :2]).max(axis=1)


def compute_duplicate_ious(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return each box's (N,) largest IoU with a higher-scoring box of its class."""
    areas, intersections = (
        compute_box_areas(boxes),
        compute_intersection_areas(boxes[:, None], boxes),
    )
    ious = intersections / np.maximum(areas[:, None] + areas - intersections, 1e-9)
    is_better = (scores > scores[:, None]) & (classes == classes[:, None])
    return ious.max(axis=1, where=is_better, initial=0)


def compute_merge_scores(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the (N,) evidence that a box merely encloses two touching fish.

    It is the lower score of the two best boxes inside it if they span it together, and else 0.
    """
    if len(boxes) < 3:
        return np.zeros(len(boxes))
    areas, intersections = (
        compute_box_areas(boxes),
        compute_intersection_areas(boxes[:, None], boxes),
    )
    min_area, max_area = np.multiply.outer(PART_AREA_LIMITS, areas)[..., None]
    is_part = intersections > np.maximum(MIN_PART_INSIDE * areas, min_area)
    part_scores = scores * (is_part & (intersections < max_area))
    indices = np.argpartition(-part_scores, 1, axis=1)[:, :2]
    bounds = np.hstack([boxes[indices, :2].min(axis=1), boxes[indices, 2:].max(axis=1)])
    is_spanned = compute_intersection_areas(bounds, boxes) > MIN_SPANNED_FRACTION * areas
    return is_spanned * np.take_along_axis(part_scores, indices, axis=1).min(axis=1)


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas of (..., 4) boxes; 0 for an inverted one."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def compute_intersection_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection areas of (..., 4) boxes that broadcast."""
    corners = np.maximum(first, second)[..., :2], np.minimum(first, second)[..., 2:]
    return compute_box_areas(np.concatenate(corners, axis=-1))


def apply_soft_nms(
    boxes: np.ndarray, scores: np.ndarray, min_score: float, max_iou: float, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Apply greedy NMS, then Gaussian Soft-NMS (Bodla et al., 2017), which keeps touching fish.

    Args:
        min_score: A box is dropped once its score falls below this.
        max_iou: A box is dropped if its IoU with a kept, higher-scoring box exceeds this.
        sigma: Otherwise that box multiplies its score by exp(-IoU ** 2 / `sigma`).

    Returns:
        The indices of the kept boxes and their new scores, in descending order of those.
    """
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = np.asarray(cv2.dnn.NMSBoxes(rectangles, scores, min_score, max_iou), np.int64)
    rectangles = np.ceil(SUBPIXEL_FACTOR * rectangles[kept]).astype(np.int32)
    new_scores, indices = cv2.dnn.softNMSBoxes(rectangles, scores[kept], min_score, 0.0, 0, sigma)
    return kept[np.asarray(indices, np.int64)], np.asarray(new_scores, float)
