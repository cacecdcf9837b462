"""One geometric representation of a fish given by keypoints, a rotated box or a single point.

Throughout this package, a midline has S = MIDLINE_POINT_COUNT points.
"""

from __future__ import annotations

import numpy as np

from mmfish.geometry.points import compute_bounds, compute_spans, to_complex
from mmfish.morphometry.landmarks import MIDLINE_POINT_COUNT, fit_keypoint_midline
from mmfish.shape import ShapeModel
from mmfish.structures import Fish

BOX_MARGIN = 0.08  # body lengths by which a body extends past its keypoints; chosen empirically
_AXIS_OFFSETS = np.linspace(-0.5, 0.5, MIDLINE_POINT_COUNT)


def compute_midlines(fish: Fish, shape: ShapeModel | None) -> np.ndarray:
    """Return complex (N, S) midlines from tail to head.

    A midline comes from the keypoints, else from the rotated box, else it is one repeated point.
    """
    midlines = np.full((len(fish), MIDLINE_POINT_COUNT), np.nan, complex)
    has_pose = fish.labeled.sum(axis=1) >= (2 if shape else np.inf)
    if shape and has_pose.any():
        keypoints = fish.keypoints[has_pose]
        if np.isnan(keypoints).any():
            keypoints = shape.impute_keypoints(keypoints)
        midlines[has_pose] = to_complex(fit_keypoint_midline(keypoints, shape))
    if not has_pose.all():
        midlines[~has_pose] = _compute_straight_midlines(fish[~has_pose])
    return midlines


def _compute_straight_midlines(fish: Fish) -> np.ndarray:
    x, y, lengths, _, degrees = fish.rotated_boxes.T
    degrees = np.where(np.isfinite(fish.headings), fish.headings, degrees)
    axes = lengths * np.exp(1j * np.radians(degrees))
    box_midlines = (x + 1j * y)[:, None] + axes[:, None] * _AXIS_OFFSETS
    only_keypoints = np.nansum(to_complex(fish.keypoints), axis=1)
    box_centers = to_complex(fish.boxes[:, :2] + fish.boxes[:, 2:]) / 2
    points = np.where(fish.labeled.any(axis=1), only_keypoints, box_centers)
    return np.where(np.isfinite(box_midlines), box_midlines, points[:, None])


def compute_body_boxes(fish: Fish, margin: float) -> np.ndarray:
    """Return (N, 4) bounds of the keypoints, padded by `margin` body lengths."""
    return compute_bounds(fish.keypoints) + np.outer(
        margin * compute_spans(fish.keypoints), [-1, -1, 1, 1]
    )


def compute_lengths(midlines: np.ndarray) -> np.ndarray:
    """Return (N,) arc lengths; NaN for a single point."""
    lengths = np.abs(np.diff(midlines)).sum(axis=1)
    return np.where(lengths > 0, lengths, np.nan)


def compute_directions(midlines: np.ndarray) -> np.ndarray:
    """Return (N,) unit vectors from tail to head; 0 for a single point."""
    return normalize_vectors(midlines[:, -1] - midlines[:, 0])


def flag_oriented(fish: Fish) -> np.ndarray:
    """Return (N,) true for fish whose keypoints or heading distinguish the head from the tail."""
    return (fish.labeled.sum(axis=1) > 1) | np.isfinite(fish.headings)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.abs(vectors), 1e-12)


def compute_neighbor_distances(centers: np.ndarray) -> np.ndarray:
    """Return (N,) distances from each fish to its nearest neighbor; NaN if it is alone."""
    distances = np.abs(centers[:, None] - centers)
    np.fill_diagonal(distances, np.nan)
    return np.fmin.reduce(distances, axis=1, initial=np.nan)


def compute_border_distances(points: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Return signed distances to the image border, positive inside; infinite if the size is 0."""
    if not min(image_size):
        return np.full(points.shape, np.inf)
    x, y = points.real, points.imag
    return np.minimum(np.minimum(x, y), np.minimum(image_size[0] - x, image_size[1] - y))
