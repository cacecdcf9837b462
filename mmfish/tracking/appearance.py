"""Appearance features: color and contrast along the body."""

from __future__ import annotations

import numpy as np

from mmfish.geometry.sampling import sample_image

SECTION_COUNT = 6  # body sections from tail to head
FEATURE_SIZE = SECTION_COUNT * 7  # per section: center RGB, flank RGB and contrast
_LATERAL_OFFSETS = np.array([-0.06, -0.036, -0.012, 0.012, 0.036, 0.06])  # in body lengths
_BODY_POINTS = slice(7, 31)  # samples at the caudal fin and the snout tip are mostly background


def extract_appearance_features(pixels: np.ndarray | None, midlines: np.ndarray) -> np.ndarray:
    """Sample an RGB image along each midline. The result is invariant to reflection.

    Args:
        pixels: (H, W, 3) image, or None if it is unavailable.
        midlines: Complex (N, S).

    Returns:
        (N, FEATURE_SIZE); zeros without `pixels` and for single points.
    """
    count = len(midlines)
    if pixels is None or not count:
        return np.zeros((count, FEATURE_SIZE), np.float32)
    axes = midlines[:, -1] - midlines[:, 0]
    grid = (
        midlines[:, _BODY_POINTS, None] + 1j * axes[:, None, None] * _LATERAL_OFFSETS - (0.5 + 0.5j)
    )
    samples = sample_image(pixels, grid)
    sections = samples.reshape(count, SECTION_COUNT, -1, len(_LATERAL_OFFSETS), 3)
    sections = sections.astype(np.float32)
    profiles = sections.mean(axis=2)
    center_colors = profiles[:, :, 2:4].mean(axis=2)
    flank_colors = profiles[:, :, [0, 1, 4, 5]].mean(axis=2)
    contrasts = np.abs(np.diff(sections[..., 1], axis=2)).mean(axis=(2, 3))
    features = np.concatenate([center_colors, flank_colors, 2 * contrasts[..., None]], axis=2)
    features[axes == 0] = 0
    return features.reshape(count, -1)


def compute_cosine_distances(first: np.ndarray, second: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return (M, N) cosine distances between (M, D) and (N, D) features, centered on `mean`."""
    first, second = (
        centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-6)
        for centered in (first - mean, second - mean)
    )
    return 1 - first @ second.T
