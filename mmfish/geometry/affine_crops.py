"""Crops as affine transforms between image and crop coordinates."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mmfish.geometry.sampling import ImagePyramid


class AffineCrops(NamedTuple):
    """N crops. Crop coordinates are complex, from -0.5 to 0.5 along both axes."""

    centers: np.ndarray  # (N,) complex image coordinates
    x_axes: np.ndarray  # (N,) complex: from a crop's left edge to its right edge
    y_axes: np.ndarray  # (N,) complex: from its top edge to its bottom edge

    def take(self, indices: Any) -> AffineCrops:
        return AffineCrops(*(column[indices] for column in self))

    @property
    def mirrored(self) -> np.ndarray:
        """(N,) true where the transform includes a reflection."""
        return _compute_cross_product(self.x_axes, self.y_axes) < 0

    def extract_pixels(self, image: ImagePyramid, size: tuple[int, int]) -> np.ndarray:
        """Return (N, height, width, 3) uint8 crops of `size`, black outside the image."""
        crops = np.empty((len(self.centers), size[1], size[0], 3), np.uint8)
        for crop, center, right, down in zip(crops, *(c.tolist() for c in self), strict=True):
            image.extract_crop(center, right / size[0], down / size[1], size, out=crop)
        return crops

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """Map (N, K) complex points to the image, each row from its own crop."""
        centers, rights, downs = (column[:, None] for column in self)
        return centers + points.real * rights + points.imag * downs

    def to_crop(self, points: np.ndarray) -> np.ndarray:
        """Map (N, K) complex image points to crop coordinates."""
        centers, rights, downs = (column[:, None] for column in self)
        offsets = points - centers
        return (
            _compute_cross_product(offsets, downs) + 1j * _compute_cross_product(rights, offsets)
        ) / _compute_cross_product(rights, downs)

    def swap_flip_pairs(self, values: np.ndarray, flip_indices: np.ndarray) -> np.ndarray:
        """Swap the flip pairs of (N, K) `values` in the mirrored crops. Self-inverse."""
        return np.where(self.mirrored[:, None], values[:, flip_indices], values)


def _compute_cross_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first.conj() * second).imag
