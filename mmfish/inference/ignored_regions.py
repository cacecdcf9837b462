"""The regions of a frame that count as neither fish nor background for a mask model."""

import numpy as np

from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.points import compute_bounds, compute_spans
from mmfish.structures import Frame

KEYPOINT_MARGIN = 0.25  # of the keypoints' span, for the body around them; chosen empirically


def find_ignored_regions(frame: Frame) -> list[np.ndarray]:
    """Return (P, 2) polygons around crowds, and around fish that have no outline or mask."""
    regions = []
    for row in range(len(frame.fish)):
        fish = frame.fish[row]
        outline = fish.outlines[0]
        if not fish.crowd[0] and (outline or frame.mask_path):
            continue
        if outline:
            regions += outline
        elif np.isfinite(fish.rotated_boxes).all():
            regions.append(rotated_to_corners(fish.rotated_boxes)[0])
        elif np.isfinite(fish.boxes).all():
            regions.append(_get_corners(fish.boxes[0]))
        elif fish.labeled.any():
            margins = KEYPOINT_MARGIN * compute_spans(fish.keypoints)[0] * np.array([-1, -1, 1, 1])
            regions.append(_get_corners(compute_bounds(fish.keypoints)[0] + margins))
    return regions


def fill_regions(regions: list[np.ndarray], width: int, height: int) -> np.ndarray:
    """Return the (height, width) bool union of polygons that may overlap."""
    mask = np.zeros((height, width), bool)
    for region in regions:
        mask |= fill_outline([region], width, height)
    return mask


def _get_corners(box: np.ndarray) -> np.ndarray:
    return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
