"""Similarity transforms (translation, rotation, scale, reflection) from a shape to a fish."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# Prevents division by zero.
EPSILON = 1e-12


class SimilarityTransform(NamedTuple):
    """N transforms from body coordinates (length about 1, head towards +x) to the image."""

    centers: np.ndarray  # (N,) complex image coordinates
    axes: np.ndarray  # (N,) complex image of the body's +x axis; its modulus is the fish size
    mirrored: np.ndarray  # (N,) true where the transform includes a reflection

    def take(self, indices: Any) -> SimilarityTransform:
        return SimilarityTransform(
            self.centers[indices], self.axes[indices], self.mirrored[indices]
        )

    def to_image(self, shapes: np.ndarray, flip_indices: np.ndarray) -> np.ndarray:
        """Map (N, K) or (K,) complex body points to (N, K) image points."""
        shapes = np.where(self.mirrored[:, None], reflect_shapes(shapes, flip_indices), shapes)
        return self.centers[:, None] + self.axes[:, None] * shapes

    def to_body(self, points: np.ndarray, flip_indices: np.ndarray) -> np.ndarray:
        """Map (N, K) complex image points to body coordinates."""
        shapes = (points - self.centers[:, None]) / (self.axes[:, None] + EPSILON)
        return np.where(self.mirrored[:, None], reflect_shapes(shapes, flip_indices), shapes)


def reflect_shapes(shapes: np.ndarray, flip_indices: np.ndarray) -> np.ndarray:
    """Reflect (..., K) complex shapes in the x axis, and swap their flip pairs."""
    return shapes[..., flip_indices].conj()


def fit_similarity_transforms(
    points: np.ndarray, reflections: np.ndarray
) -> tuple[SimilarityTransform, np.ndarray]:
    """Fit a least-squares transform to each fish. NaN points on either side are excluded.

    Args:
        points: (N, K) complex keypoints.
        reflections: (F, K) complex: a shape, and optionally its reflection. The better fit is used.

    Returns:
        The transforms, and (N,) Procrustes distances: 0 for the same shape, 1 for an unrelated one.
    """
    has_point, has_shape = np.isfinite(points), np.isfinite(reflections).T
    fish, shapes = np.where(has_point, points, 0), np.where(has_shape, reflections.T, 0)
    origins = fish.sum(axis=1) / np.maximum(has_point.sum(axis=1), 1)
    fish = (fish - origins[:, None]) * has_point

    # (N, F) sums over the points that both the fish and the shape have.
    has_point, has_shape = has_point.astype(float), has_shape.astype(float)
    counts = np.maximum(has_point @ has_shape, 1)
    fish_centers, shape_centers = fish @ has_shape / counts, has_point @ shapes / counts
    covariances = fish @ shapes.conj() - counts * fish_centers * shape_centers.conj()
    fish_variances = _compute_squared_modulus(fish) @ has_shape - counts * _compute_squared_modulus(
        fish_centers
    )
    shape_variances = has_point @ _compute_squared_modulus(
        shapes
    ) - counts * _compute_squared_modulus(shape_centers)
    axes = covariances * (counts > 1) / np.maximum(shape_variances, EPSILON)
    residuals = 1 - (axes * covariances.conj()).real / np.maximum(fish_variances, EPSILON)

    # Two points fit both reflections exactly; the margin keeps rounding from deciding.
    mirrored = residuals[:, -1] < residuals[:, 0] - 1e-9
    best = np.arange(len(points)), mirrored.astype(int)
    centers = origins + (fish_centers - axes * shape_centers)[best]
    return SimilarityTransform(centers, axes[best], mirrored), np.sqrt(
        np.maximum(residuals[best], 0)
    )


class LinearTransformFitter:
    """A faster `fit_similarity_transforms`: without missing points, the fit is linear."""

    def __init__(self, reflections: np.ndarray) -> None:
        """Precompute the fit for (F, K) `reflections`: a shape and optionally its reflection."""
        basis = np.eye(reflections.shape[1], dtype=complex)
        direct, reflected = (
            fit_similarity_transforms(basis, shape[None])[0] for shape in reflections[[0, -1]]
        )
        self._weights = np.array([direct.centers, direct.axes, reflected.centers, reflected.axes])

    def __call__(self, points: np.ndarray) -> SimilarityTransform:
        fits = np.einsum("fk,nk->fn", self._weights, points)  # without BLAS and its threads
        # The reflection that fits better explains more variance, so it has the larger scale.
        mirrored = np.abs(fits[3]) > np.abs(fits[1]) * (1 + 1e-9)
        centers, axes = np.where(mirrored, fits[2:], fits[:2])
        return SimilarityTransform(centers, axes, mirrored)


def _compute_squared_modulus(values: np.ndarray) -> np.ndarray:
    return values.real**2 + values.imag**2
