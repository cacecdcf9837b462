"""Upright and rotated boxes, derived from whichever geometry a fish has."""

from __future__ import annotations

import numpy as np

from mmfish.geometry.corners import fit_rotated_box, rotated_to_corners
from mmfish.geometry.points import compute_bounds
from mmfish.io.labels.records import parse_vertices
from mmfish.structures import Fish


def compute_upright_boxes(fish: Fish) -> np.ndarray:
    """Return (N, 4) boxes: as labeled, or else around the outline, rotated box or keypoints."""
    boxes = fish.boxes.copy()
    for row in np.flatnonzero(np.isnan(boxes[:, 0])):
        if fish.outlines[row]:
            boxes[row] = compute_bounds(np.concatenate(fish.outlines[row])[None])[0]
    if np.isnan(boxes).any():
        for points in (rotated_to_corners(fish.rotated_boxes), fish.keypoints):
            boxes = np.where(np.isnan(boxes), compute_bounds(points), boxes)
    return boxes


def get_labeled_corners(fish: Fish, row: int) -> np.ndarray | None:
    """Return the (4, 2) outline if it is only the corners that the rotated box was fitted to."""
    outline = fish.outlines[row]
    is_quad = outline is not None and [len(polygon) for polygon in outline] == [4]
    return outline[0] if is_quad and np.isfinite(fish.rotated_boxes[row, 0]) else None


def compute_box_corners(fish: Fish) -> np.ndarray:
    """Return (N, 4, 2) rotated box corners: as labeled, or around the outline, points or box."""
    corners = rotated_to_corners(fish.rotated_boxes)
    for row in range(len(fish)):
        if (quad := get_labeled_corners(fish, row)) is not None:
            corners[row] = quad
        elif np.isnan(corners[row, 0, 0]):
            points = np.concatenate(fish.outlines[row] or [fish.keypoints[row, fish.labeled[row]]])
            if len(points) >= 3:
                corners[row] = rotated_to_corners(fit_rotated_box(points)[None])[0]
            else:
                corners[row] = compute_upright_boxes(fish[row])[0, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    return corners


def compute_rectangle_corners(
    x: float, y: float, width: float, height: float, degrees: float
) -> np.ndarray:
    """Return the (4, 2) corners of a rectangle rotated clockwise about its center (x, y)."""
    return parse_vertices(rotated_to_corners(np.array([[x, y, width, height, degrees]], float)))


def rotate_upright_box(box: tuple[float, float, float, float], degrees: float) -> np.ndarray:
    """Return the (4, 2) corners of an upright box after rotation, as CVAT stores rotated boxes."""
    left, top, right, bottom = box
    center = (left + right) / 2, (top + bottom) / 2
    return compute_rectangle_corners(*center, right - left, bottom - top, degrees)
