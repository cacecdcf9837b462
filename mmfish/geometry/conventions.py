"""Converts rotated boxes to and from MMRotate's, whose angles are also clockwise, in radians."""

from typing import Literal

import numpy as np

Version = Literal["oc", "le90", "le135"]
# The start and the extent of each version's angle range, in degrees.
_ANGLE_RANGES = {"oc": (-90, 90), "le90": (-90, 180), "le135": (-45, 180)}


def long_side_first(boxes: np.ndarray, first_angle: float = -90) -> np.ndarray:
    """Return equivalent (N, 5) boxes, length >= width, with angles in `first_angle` + [0, 180)."""
    boxes = _swap_sides(boxes, boxes[:, 2] < boxes[:, 3])
    boxes[:, 4] = (boxes[:, 4] - first_angle) % 180 + first_angle
    return boxes


def to_mmrotate(boxes: np.ndarray, version: Version = "le90") -> np.ndarray:
    """Convert (N, 5) boxes in degrees to MMRotate's angle convention `version`, in radians."""
    first_angle, angle_extent = _ANGLE_RANGES[version]
    boxes = long_side_first(boxes, first_angle)
    boxes = _swap_sides(boxes, boxes[:, 4] >= first_angle + angle_extent)
    return boxes * (1, 1, 1, 1, np.pi / 180)


def from_mmrotate(boxes: np.ndarray) -> np.ndarray:
    """Convert (N, 5) MMRotate boxes of any version to degrees in [-90, 90), long side first."""
    return long_side_first(boxes * (1, 1, 1, 1, 180 / np.pi))


def from_upright(boxes: np.ndarray) -> np.ndarray:
    """Convert (N, 4) boxes (left, top, right, bottom) to (N, 5) rotated boxes."""
    low, high = boxes[:, :2], boxes[:, 2:]
    return long_side_first(np.column_stack([(low + high) / 2, high - low, 0 * low[:, 0]]))


def _swap_sides(boxes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Swap length and width where `mask` is true, and subtract 90 degrees to compensate."""
    return np.where(mask[:, None], boxes[:, [0, 1, 3, 2, 4]] - (0, 0, 0, 0, 90.0), boxes)
