"""Describes a fish by the low frequencies of a crop in which it is straight and centered.

The constants were chosen with `benchmarks/track_identities.py`.
"""

from __future__ import annotations

import numpy as np

from mmfish.geometry.points import to_complex
from mmfish.geometry.sampling import sample_image
from mmfish.morphometry.contact import compute_contact_fractions
from mmfish.structures import Fish
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.midlines import (
    compute_border_distances,
    compute_lengths,
    compute_midlines,
    flag_oriented,
    normalize_vectors,
)

# The crop's grid in body lengths: along the midline from the tail (0) to the head (1), and across.
STATIONS, OFFSETS = np.linspace(-0.08, 1.08, 70), np.linspace(-0.2, 0.2, 25)
MARGIN_COLUMNS = 4  # on each side, which give the background
MIN_CONTRAST = 0.1  # the log ratio to the background from which a pixel belongs to the fish
DARK_LEVEL = 6.0  # added before the logarithm, which would amplify the noise of black pixels
# Frequencies along and across the body. Only even ones across, so a reflection changes nothing.
LUMA_FREQUENCIES, CHROMA_FREQUENCIES = (18, 6), (6, 3)
LENGTH_WEIGHT = 40.0  # puts the log length on the scale of the other values
DESCRIPTOR_SIZE = int(np.prod(LUMA_FREQUENCIES) + 2 * np.prod(CHROMA_FREQUENCIES) + 1)
BOX_GRID = np.linspace(-0.65, 0.65, 48)  # around a box, in its longer side
MIN_PEAK_FRACTION = 0.2  # of the contrast in a box, below which it is texture or shadow
LENGTH_PER_DEVIATION = 4.6  # of a fish's contrast along its axis; 3.5 for a uniform bar
MAX_BEND = 0.15  # 1 - chord / length; the crop of a tighter bend is distorted
_BEND_BASIS = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(STATIONS)), 4)


def extract_descriptors(
    pixels: np.ndarray, fish: Fish, sequence: SequenceInfo
) -> tuple[np.ndarray, np.ndarray]:
    """Describe the fish of one frame that are whole, nearly straight and touch no other.

    Args:
        pixels: (H, W, 3) RGB.
        fish: N fish with keypoints or boxes, or single points.
        sequence: Gives the shape model, and the length of a single point.

    Returns:
        The (M,) indices of those fish, and their (M, DESCRIPTOR_SIZE) descriptors.
    """
    midlines = compute_midlines(fish, sequence.shape)
    is_box = ~flag_oriented(fish)
    if is_box.any():
        axes, centers = _locate_bodies(pixels, fish[is_box], midlines[is_box], sequence)
        positions = np.linspace(-0.5, 0.5, midlines.shape[1])
        midlines[is_box] = centers[:, None] + axes[:, None] * positions
    lengths = compute_lengths(midlines)
    borders = compute_border_distances(midlines, (pixels.shape[1], pixels.shape[0]))
    rows = np.flatnonzero(
        (compute_contact_fractions(midlines, lengths) == 0)
        & (borders.min(axis=1) > 0)
        & (np.abs(midlines[:, -1] - midlines[:, 0]) > (1 - MAX_BEND) * lengths)
    )
    if not len(rows):
        return rows, np.empty((0, DESCRIPTOR_SIZE))
    curves, lengths = _resample_midlines(midlines[rows]), lengths[rows, None]
    for _ in range(1 + is_box.any()):  # a box starts further from the midline
        crops, normals = _sample_crops(pixels, curves, lengths)
        curves = curves + normals * _fit_lateral_shifts(crops)
    crops, _ = _sample_crops(pixels, curves, lengths)
    crops = crops[:, :, MARGIN_COLUMNS:-MARGIN_COLUMNS]
    luma = crops.mean(axis=3)
    parts = [
        _transform_crops(luma, LUMA_FREQUENCIES),
        _transform_crops(crops[..., 0] - luma, CHROMA_FREQUENCIES),
        _transform_crops(crops[..., 2] - luma, CHROMA_FREQUENCIES),
        LENGTH_WEIGHT * np.log(lengths),
    ]
    return rows, np.hstack(parts)


def _sample_contrast(pixels: np.ndarray, grid: np.ndarray, is_margin: np.ndarray) -> np.ndarray:
    """Return (N, H, W, 3) log ratios to the median of the margin, at complex (N, H, W) points."""
    values = np.log(sample_image(pixels, grid - (0.5 + 0.5j)) + np.float32(DARK_LEVEL))
    return values - np.median(values[:, is_margin][:, ::3], axis=1)[:, None, None]


def _compute_foreground(contrasts: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(contrasts) @ np.full(3, 1 / 3, np.float32) - MIN_CONTRAST, 1e-6)


def _locate_bodies(
    pixels: np.ndarray, fish: Fish, midlines: np.ndarray, sequence: SequenceInfo
) -> tuple[np.ndarray, np.ndarray]:
    """Return complex (N,) axes toward the heavier end, and centers, from the moments in boxes."""
    extents = np.nan_to_num(to_complex(fish.boxes[:, 2:] - fish.boxes[:, :2]))
    sizes = np.fmax(np.maximum(extents.real, extents.imag), compute_lengths(midlines))
    sizes = np.where(sizes > 0, sizes, 1.5 * sequence.reference_length)[:, None, None]
    extents = np.where(extents[:, None, None] == 0, sizes * (1 + 1j), extents[:, None, None])
    unit_grid = BOX_GRID + 1j * BOX_GRID[:, None]
    offsets, centers = sizes * unit_grid, midlines.mean(axis=1)
    is_margin = np.maximum(np.abs(unit_grid.real), np.abs(unit_grid.imag)) > 0.55
    weights = _compute_foreground(
        _sample_contrast(pixels, centers[:, None, None] + offsets, is_margin)
    )
    limits = 0.5 * extents + sizes * (0.05 + 0.05j)
    weights *= (np.abs(offsets.real) < limits.real) & (np.abs(offsets.imag) < limits.imag)
    peaks = np.quantile(weights, 0.99, axis=(1, 2), keepdims=True)
    weights = np.maximum(weights - MIN_PEAK_FRACTION * peaks, 1e-12)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    centroids = (weights * offsets).sum(axis=(1, 2))
    offsets = offsets - centroids[:, None, None]
    axes = np.exp(0.5j * np.angle((weights * offsets**2).sum(axis=(1, 2))))
    along = (offsets * axes.conj()[:, None, None]).real
    axes[(weights * along**3).sum(axis=(1, 2)) > 0] *= -1  # the distribution's tail is the fish's
    axes *= LENGTH_PER_DEVIATION * np.sqrt((weights * along**2).sum(axis=(1, 2)))
    return axes, centers + centroids - 0.1 * axes  # the centroid is in the front half


def _resample_midlines(midlines: np.ndarray) -> np.ndarray:
    """Return the complex (N, len(STATIONS)) points, extended straight beyond the ends."""
    curves = []
    for points in midlines:
        tail, head = 9 * points[0] - 8 * points[1], 9 * points[-1] - 8 * points[-2]
        points = np.concatenate([[tail], points, [head]])
        distances = np.append(0, np.abs(np.diff(points)).cumsum())
        start, stop = distances[[1, -2]]
        curves.append(np.interp(start + STATIONS * (stop - start), distances, points))
    return np.array(curves)


def _sample_crops(
    pixels: np.ndarray, curves: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the contrast on the grid, and the curves' normals with the length of the body."""
    normals = 1j * lengths * normalize_vectors(np.gradient(curves, axis=1))
    is_margin = np.ones((len(STATIONS), len(OFFSETS)), bool)
    is_margin[:, MARGIN_COLUMNS:-MARGIN_COLUMNS] = False
    grid = curves[..., None] + normals[..., None] * OFFSETS
    return _sample_contrast(pixels, grid, is_margin), normals


def _fit_lateral_shifts(crops: np.ndarray) -> np.ndarray:
    """Fit (N, len(STATIONS)) smooth offsets, in body lengths, to the middle of the foreground."""
    weights = _compute_foreground(crops) * np.exp(-((OFFSETS / 0.12) ** 4))
    masses, moments = weights.sum(axis=2), weights @ OFFSETS
    ridge = 0.01 * masses.sum(axis=1)[:, None, None] * np.eye(_BEND_BASIS.shape[1])
    gram = _BEND_BASIS.T @ (masses[..., None] * _BEND_BASIS) + ridge
    return np.linalg.solve(gram, (moments @ _BEND_BASIS)[..., None])[..., 0] @ _BEND_BASIS.T


def _transform_crops(crops: np.ndarray, frequencies: tuple[int, int]) -> np.ndarray:
    """Return the first coefficients of the cosine transform of (N, H, W) crops, as (N, F)."""
    along, across = (
        np.cos(np.pi * step * np.outer(np.arange(count), np.arange(size) + 0.5) / size)
        * np.sqrt(2 / size)
        for count, size, step in zip(frequencies, crops.shape[1:], (1, 2), strict=True)
    )
    return (along @ crops @ across.T).reshape(len(crops), -1)
