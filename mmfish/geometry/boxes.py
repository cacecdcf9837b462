"""Areas and rotated boxes of fish, derived from whichever labels they have."""

import numpy as np

from mmfish.geometry.conventions import from_upright, long_side_first
from mmfish.geometry.corners import fit_rotated_box
from mmfish.geometry.points import compute_spans
from mmfish.structures import Fish

# The minimum width / length of a box derived from keypoints, which may be collinear. Chosen
# empirically.
MIN_KEYPOINT_BOX_ASPECT = 0.15
# A box with a smaller width / length is treated as a labeling error. Chosen empirically.
MIN_VALID_BOX_ASPECT = 0.01
# The area assumed for a fish, over its squared length: about its upright box's area, averaged
# over all headings.
DEFAULT_AREA_RATIO = 0.25


def estimate_areas(fish: Fish) -> np.ndarray:
    """Return the (N,) labeled areas, or else rotation-invariant estimates from the keypoints."""
    lengths = compute_spans(fish.keypoints)
    diagonals = np.linalg.norm(fish.boxes[:, 2:] - fish.boxes[:, :2], axis=1)
    lengths = np.where(lengths > 0, lengths, np.nan_to_num(diagonals))
    return np.where(fish.areas > 0, fish.areas, DEFAULT_AREA_RATIO * lengths**2)


def derive_rotated_boxes(fish: Fish) -> np.ndarray:
    """Return (N, 5) boxes: as labeled, else enclosing the outline or keypoints, else NaN."""
    boxes = fish.rotated_boxes.copy()
    for index in np.flatnonzero(np.isnan(boxes[:, 0])):
        if fish.outlines[index]:
            boxes[index] = fit_rotated_box(np.concatenate(fish.outlines[index]))
        elif fish.labeled[index].sum() > 1:
            boxes[index] = fit_rotated_box(fish.keypoints[index, fish.labeled[index]])
            boxes[index, 3] = max(boxes[index, 3], MIN_KEYPOINT_BOX_ASPECT * boxes[index, 2])
    return boxes


def build_target_boxes(fish: Fish, rotated: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the ground truth of a box detector.

    Args:
        fish: N labeled fish.
        rotated: False uses the upright boxes.

    Returns:
        (N, 5) boxes, and an (N,) mask of those to ignore: crowds, and fish without a valid box,
        which get their upright box instead.
    """
    upright = from_upright(fish.boxes)
    boxes = long_side_first(derive_rotated_boxes(fish)) if rotated else upright
    is_valid = boxes[:, 3] > MIN_VALID_BOX_ASPECT * boxes[:, 2]
    return np.where(is_valid[:, None], boxes, upright), fish.crowd | ~is_valid
