"""Samples the image along a fish's body, and aligns the two views of it to sub-pixel precision."""

from __future__ import annotations

import numpy as np

from mmfish.geometry.line_fit import get_perpendicular
from mmfish.morphometry.stereo.bodies import POSITIONS, compute_chords
from mmfish.morphometry.stereo.geometry import EpipolarImage

_STATION_COUNT, _LANE_COUNT = 32, 7  # samples along and across the body
_STATIONS = np.linspace(-1, 1, _STATION_COUNT)
# Linear interpolation from the points of a midline to the stations.
_TO_STATIONS = np.array([np.interp(_STATIONS, POSITIONS, row) for row in np.eye(len(POSITIONS))]).T
# (stations, lanes) offsets from the midline, in half widths: an ellipse with blunt ends.
_OFFSETS = np.sqrt(1 - 0.85 * _STATIONS[:, None] ** 2) * np.linspace(-1, 1, _LANE_COUNT)
# The ends and edges have the most background, which has another disparity.
_WEIGHTS = np.outer(1 - 0.5 * _STATIONS**2, 1 - 0.5 * np.linspace(-1, 1, _LANE_COUNT) ** 2).ravel()
_WEIGHTS = (_WEIGHTS / _WEIGHTS.sum()).astype(np.float32)

# The displacement between the views has an offset, a tilt and a bend along the body, and a tilt
# across it. The values below were chosen empirically.
_MIDLINE_BASIS = np.column_stack([POSITIONS**0, POSITIONS, POSITIONS**2 - 1 / 3])
_PROJECTION = _MIDLINE_BASIS @ np.linalg.pinv(_MIDLINE_BASIS)
_BASIS = np.column_stack(
    [np.repeat(_TO_STATIONS @ _MIDLINE_BASIS, _LANE_COUNT, 0), _OFFSETS.ravel()]
)
_BASIS = _BASIS.astype(np.float32)
# The prior standard deviation of each coefficient of u, then of v, in body lengths.
_PRIOR_DEVIATIONS = np.array([0.05, 0.04, 0.015, 0.02, 0.03, 0.01, 0.005, 0.002])
_INDEPENDENT_SAMPLE_COUNT = 40  # of a patch, whose neighboring residuals are correlated
_ITERATION_COUNT = 3
_CHANNEL_SUM = np.ones(3, np.float32)  # a matrix product is faster than a sum over a short axis
# The patch around an end: its radius and how far inside its center is, in half body lengths.
_END_RADIUS, _END_INSET = 0.25, 0.05
_END_HALF_WIDTH, _END_ITERATION_COUNT, _MIN_END_CORRELATION = 0.4, 10, 0.5
_END_PRIOR_DEVIATIONS = np.array([0.2, 0.02, 0.001, 0.02, 0.08, 0.005, 0.001, 0.005])


def build_patches(midlines: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
    """Return (N, stations, lanes, 2) points on (N, M, 2) midlines of relative `half_widths`."""
    centers = _TO_STATIONS @ midlines
    tangents = np.gradient(centers, axis=1) * (_STATION_COUNT - 1)  # as long as the body
    normals = get_perpendicular(tangents) * half_widths[:, None, None]
    return centers[:, :, None] + _OFFSETS[..., None] * normals[:, :, None]


def describe_bodies(
    image: EpipolarImage, midlines: np.ndarray, half_widths: np.ndarray
) -> np.ndarray:
    """Return (N, D) unit vectors whose dot product is the normalized correlation of two bodies."""
    points = build_patches(midlines, half_widths).reshape(len(midlines), -1, 2)
    colors = _normalize_colors(image.sample_rows(points, _compute_spacings(midlines)))[0]
    return (colors * np.sqrt(_WEIGHTS)[:, None]).reshape(len(midlines), -1)


def align_bodies(
    source: EpipolarImage,
    target: EpipolarImage,
    source_midlines: np.ndarray,
    target_midlines: np.ndarray,
    half_widths: np.ndarray,
    prior_deviations: np.ndarray = _PRIOR_DEVIATIONS,
    iteration_count: int = _ITERATION_COUNT,
) -> tuple[np.ndarray, np.ndarray]:
    """Move `target_midlines` until their patches match the source's, by robust Gauss-Newton.

    Args:
        source: The view whose midlines stay fixed.
        target: The other view.
        source_midlines: (N, M, 2) epipolar coordinates, with N > 0.
        target_midlines: (N, M, 2) initial estimates, within a few percent of a body length.
        half_widths: (N,) relative to the length.
        prior_deviations: (8,) limit the correction; see _PRIOR_DEVIATIONS.
        iteration_count: Each iteration moves a patch by up to about its sample spacing.

    Returns:
        The (N, M, 2) refined `target_midlines`, and their (N,) normalized correlations.
    """
    count, spacings = len(source_midlines), _compute_spacings(source_midlines)
    patches = build_patches(source_midlines, half_widths)
    template = _normalize_colors(source.sample_rows(patches.reshape(count, -1, 2), spacings))[0]
    displacements = _PROJECTION @ (target_midlines - source_midlines)
    initial_points = (patches + (_TO_STATIONS @ displacements)[:, :, None]).reshape(count, -1, 2)
    deviations = prior_deviations * compute_chords(source_midlines)[:, None]
    coefficients = np.zeros((count, 2, _BASIS.shape[1]))
    steps = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]) * spacings[:, None, None] / 2
    steps = np.repeat(steps[:, :, None], len(_BASIS), axis=2).astype(np.float32)
    for _ in range(iteration_count):
        points = initial_points + _BASIS @ coefficients.swapaxes(1, 2)
        stencil = (points.astype(np.float32)[:, None] + steps).reshape(count, -1, 2)
        samples = target.sample_rows(stencil, spacings).reshape(count, len(steps[0]), -1, 3)
        colors, contrasts = _normalize_colors(samples[:, 0])
        gradients = samples[:, 1::2] - samples[:, 2::2]  # (N, 2, P, 3)
        gradients -= (_WEIGHTS @ gradients)[:, :, None]
        gradients /= (contrasts * spacings).astype(np.float32)[:, None, None, None]
        residuals = template - colors
        errors = residuals**2 @ _CHANNEL_SUM
        variances = (errors @ _WEIGHTS)[:, None] + 1e-4
        # Cauchy weights discount the samples that another fish or the background covers.
        weights = _INDEPENDENT_SAMPLE_COUNT * _WEIGHTS / (variances + errors)
        tensors = gradients[:, :, None] * gradients[:, None] @ _CHANNEL_SUM * weights[:, None, None]
        products = (_BASIS[:, :, None] * _BASIS[:, None]).reshape(len(_BASIS), -1)
        hessians = (tensors @ products).reshape(count, 2, 2, 4, 4).swapaxes(2, 3)
        hessians = hessians.reshape(count, 8, 8) + np.eye(8) / deviations[:, None] ** 2
        forces = (gradients * residuals[:, None] @ _CHANNEL_SUM * weights[:, None]) @ _BASIS
        forces = forces.reshape(count, 8) - coefficients.reshape(count, 8) / deviations**2
        coefficients += np.linalg.solve(hessians, forces[..., None]).reshape(coefficients.shape)
    corrections = _MIDLINE_BASIS @ coefficients[..., :3].swapaxes(1, 2)
    correlations = template * colors @ _CHANNEL_SUM @ _WEIGHTS
    return source_midlines + displacements + corrections, correlations.astype(float)


def _compute_spacings(midlines: np.ndarray) -> np.ndarray:
    return np.maximum(compute_chords(midlines) / _STATION_COUNT, 1)


def _normalize_colors(colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give (N, P, 3) colors zero mean and unit variance. Also return their (N,) deviations."""
    centered = colors - (_WEIGHTS @ colors)[:, None]
    contrasts = np.sqrt(centered**2 @ _CHANNEL_SUM @ _WEIGHTS + 1e-3)
    return centered / contrasts[:, None, None], contrasts


def align_ends(
    source: EpipolarImage,
    target: EpipolarImage,
    source_midline: np.ndarray,
    target_midline: np.ndarray,
) -> np.ndarray:
    """Correct an aligned (M, 2) `target_midline` with a small patch around each of its ends.

    The pattern of a flank lies nearer the cameras than the midline, and its slope differs from
    that of the body's axis. The outlines of the snout and the tail do not.
    """
    offsets = (
        np.outer([-1, 1], np.ones(len(POSITIONS))) * (1 - _END_INSET) + _END_RADIUS * POSITIONS
    )
    source_ends, target_ends = (
        midline[[0, -1], None] + (offsets - [[-1], [1]])[..., None] * (midline[-1] - midline[0]) / 2
        for midline in (source_midline, target_midline)
    )
    refined, correlations = align_bodies(
        source,
        target,
        source_ends,
        target_ends,
        np.full(2, _END_HALF_WIDTH),
        _END_PRIOR_DEVIATIONS,
        _END_ITERATION_COUNT,
    )
    corrections = (refined - target_ends).mean(axis=1) * (correlations > _MIN_END_CORRELATION)[
        :, None
    ]
    return target_midline + np.column_stack([1 - POSITIONS, 1 + POSITIONS]) / 2 @ corrections
