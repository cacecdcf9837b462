"""IoU and NMS of rotated boxes (center x, center y, length, width, degrees)."""

import numpy as np

# Boxes per pairwise comparison, which bounds the memory of NMS. Chosen empirically.
NMS_BLOCK_SIZE = 256
_CORNERS = np.array([[-0.5, 0.5, 0.5, -0.5, -0.5], [-0.5, -0.5, 0.5, 0.5, -0.5]])


def paired_iou(a: np.ndarray, b: np.ndarray, over_first: bool = False) -> np.ndarray:
    """Return the (N,) row-wise IoU of two (N, 5) arrays. See `rotated_iou` for `over_first`."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    intersections, first_areas = _compute_intersection_areas(a, b), a[:, 2] * a[:, 3]
    denominators = first_areas if over_first else first_areas + b[:, 2] * b[:, 3] - intersections
    return np.divide(
        intersections, denominators, out=np.zeros(len(a)), where=denominators > 0
    ).clip(0, 1)


def rotated_iou(a: np.ndarray, b: np.ndarray, over_first: bool = False) -> np.ndarray:
    """Compute the IoU of all pairs. A box that is NaN or has zero area overlaps nothing.

    Args:
        a: (N, 5) boxes.
        b: (M, 5) boxes.
        over_first: Divide the intersection by the area of the box in `a`, not by the union.

    Returns:
        (N, M) values from 0 to 1.
    """
    rows, columns = np.nonzero(_find_candidate_pairs(a, b))
    ious = np.zeros((len(a), len(b)))
    ious[rows, columns] = paired_iou(a[rows], b[columns], over_first)
    return ious


def rotated_nms(boxes: np.ndarray, scores: np.ndarray, max_iou: float) -> np.ndarray:
    """Apply greedy non-maximum suppression.

    Args:
        boxes: (N, 5) boxes.
        scores: (N,) scores.
        max_iou: A box is suppressed if its IoU with a kept, higher-scoring box exceeds this.

    Returns:
        The indices of the kept boxes, in descending order of score.
    """
    remaining, kept = np.argsort(-scores, kind="stable"), [np.empty(0, np.int64)]
    while len(remaining):
        block, remaining = remaining[:NMS_BLOCK_SIZE], remaining[NMS_BLOCK_SIZE:]
        block_boxes = boxes[block]
        higher, lower = np.nonzero(np.triu(_find_candidate_pairs(block_boxes, block_boxes), 1))
        suppresses = np.zeros((len(block), len(block)), bool)
        suppresses[higher, lower] = paired_iou(block_boxes[higher], block_boxes[lower]) > max_iou
        is_suppressed = np.zeros(len(block), bool)
        for index in range(len(block)):
            if not is_suppressed[index]:
                is_suppressed |= suppresses[index]
        kept.append(block[~is_suppressed])
        if len(remaining):
            remaining = remaining[
                rotated_iou(block_boxes[~is_suppressed], boxes[remaining]).max(axis=0) <= max_iou
            ]
    return np.concatenate(kept)


def _find_candidate_pairs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return an (N, M) mask of the pairs whose circumscribed circles intersect."""
    radius_sums = (np.hypot(a[:, 2], a[:, 3])[:, None] + np.hypot(b[:, 2], b[:, 3])) / 2
    return (a[:, :1] - b[:, 0]) ** 2 + (a[:, 1:2] - b[:, 1]) ** 2 < radius_sums**2


def _compute_intersection_areas(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return (N,) intersection areas: that of `a`'s boundary, clamped to `b` in `b`'s frame.

    Unlike polygon clipping, this has no degenerate cases when edges coincide.
    """
    corners = a[:, 2] * _CORNERS[0, :, None] + 1j * a[:, 3] * _CORNERS[1, :, None]
    corners = corners * np.exp(1j * np.radians(a[:, 4])) + (a[:, :2] - b[:, :2]) @ (1, 1j)
    corners *= np.exp(-1j * np.radians(b[:, 4]))
    corners, half_sizes = np.stack([corners.real, corners.imag]), b[:, 2:4].T[:, None] / 2
    starts, sides = corners[:, :-1], np.diff(corners, axis=1)  # (2, 4, N)
    # A clamped side is piecewise linear, with breaks where it crosses the edge lines of `b`.
    slopes = np.where(sides == 0, 1, sides)
    with np.errstate(over="ignore"):
        crossings = np.concatenate(
            [(-half_sizes - starts) / slopes, (half_sizes - starts) / slopes]
        )
    fractions = np.sort(np.concatenate([np.zeros_like(starts[:1]), crossings.clip(0, 1)]), axis=0)
    path = starts[:, :, None] + sides[:, :, None] * fractions.swapaxes(0, 1)
    x, y = path.reshape(2, 20, len(a)).clip(-half_sizes, half_sizes)
    return (x * (np.roll(y, -1, axis=0) - np.roll(y, 1, axis=0))).sum(axis=0) / 2
