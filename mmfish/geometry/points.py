"""Points as complex numbers, so that rotation and scaling are one multiplication."""

import numpy as np


def to_complex(points: np.ndarray) -> np.ndarray:
    """Convert (..., 2) coordinates to (...) complex numbers. May return a view."""
    return np.ascontiguousarray(points, dtype=np.float64).view(np.complex128)[..., 0]


def to_xy(points: np.ndarray) -> np.ndarray:
    """Convert (...) complex numbers to (..., 2) coordinates. May return a view."""
    return np.ascontiguousarray(points, dtype=np.complex128)[..., None].view(np.float64)


def compute_spans(keypoints: np.ndarray) -> np.ndarray:
    """Return the (N,) largest distance between (N, K, 2) keypoints; 0 with fewer than two."""
    points = to_complex(keypoints)
    max_distances = np.zeros(len(points))
    for index in range(points.shape[1] - 1):
        distances = np.abs(points[:, index + 1 :] - points[:, index, None])
        max_distances = np.fmax(max_distances, np.fmax.reduce(distances, axis=1))
    return max_distances


def compute_bounds(keypoints: np.ndarray) -> np.ndarray:
    """Return the (N, 4) upright boxes around (N, K, 2) keypoints; NaN if all are NaN."""
    low = np.fmin.reduce(keypoints, axis=1, initial=np.nan)
    high = np.fmax.reduce(keypoints, axis=1, initial=np.nan)
    return np.concatenate([low, high], axis=1)
