"""Finds the square grid of lines around a fish.

Autocorrelation gives the lattice in one window. Its nodes are then matched in a growing region that
the current homography rectifies. The constants in this module were chosen empirically.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from mmfish.geometry.sampling import ImagePyramid

_WINDOW_SIZE = 128  # pixels of a pyramid level
_MIN_PERIOD, _MAX_PERIOD = 6, 32  # pixels of that level
_MIN_AUTOCORRELATION = 0.35
# A shift along one family of lines has half the autocorrelation of a shift by one square.
_MIN_PEAK_FRACTION = 0.7
_MAX_ANISOTROPY = 1.5  # of a square in the image: a view from 48 degrees off the normal
_SEED_COUNT = 2  # windows of each pyramid level from which a lattice is grown
_CELL_SIZE = 16  # pixels of a square in the rectified image
_MIN_NODE_CORRELATION = 0.6
_MAX_RESIDUAL = 0.06  # in squares
_MAX_RADIUS = 48  # in squares; bounds the time on millimeter paper
_MIN_MARGIN = 5  # in squares: the grid is used up to this distance, or half a fish length
_MIN_NODE_COUNT = 16
_MIN_INLIER_FRACTION = 0.6
_MIN_AXIS_ALIGNMENT = 0.2  # 0.29 for blurred lines, 0 for dots, and negative for a checkerboard
_MAX_BOLD_INTERVAL, _MIN_BOLD_RATIO = 10, 1.25


@dataclass(frozen=True)
class Grid:
    """The detected crossings of a grid's lines."""

    pixels: np.ndarray  # (N, 2)
    indices: np.ndarray  # (N, 2) column and row
    bold_interval: int = 1  # every n-th line is bolder than those between


def detect_grid(gray: ImagePyramid, fish_points: np.ndarray) -> Grid | None:
    """Detect the grid next to a fish; None if there is none, or if two lattices disagree.

    Args:
        gray: The float32 gray image.
        fish_points: (P, 2) its outline or its keypoints.
    """
    center, radius = cv2.minEnclosingCircle(fish_points.astype(np.float32))
    seeds = _find_seeds(gray, np.array(center), max(radius, 1.0))
    grids = [grid for seed in seeds if (grid := _grow_lattice(gray, seed, fish_points, radius))]
    if not grids:
        return None
    sides = np.array([_compute_side(grid, np.array(center)) for grid in grids])
    counts = np.array([len(grid.pixels) for grid in grids])
    # A lattice of bold lines alone has few nodes, so a rival counts by the area that it covers.
    areas = counts * (sides / [grid.bold_interval for grid in grids]) ** 2
    is_rival = (np.abs(np.log(sides / sides[counts.argmax()])) > 0.2) & (areas > 0.3 * areas.max())
    return None if is_rival.any() else grids[counts.argmax()]


def _compute_side(grid: Grid, point: np.ndarray) -> float:
    """Return the distance in pixels between the boldest lines at `point`."""
    homography = cv2.findHomography(grid.indices, grid.pixels)[0]
    return grid.bold_interval * _compute_period(homography, point)


def _compute_period(homography: np.ndarray, point: np.ndarray) -> float:
    index = _transform_points(point[None], np.linalg.inv(homography))
    corners = _transform_points(index + np.array([[0, 0], [1, 0], [0, 1]]), homography)
    return math.sqrt(abs(np.linalg.det(corners[1:] - corners[0])))


def _find_seeds(gray: ImagePyramid, center: np.ndarray, radius: float) -> list[np.ndarray]:
    """Return (3, 3) maps from lattice indices to pixels, for the most periodic nearby windows."""
    seeds = []
    for depth in range(max(math.ceil(math.log2(radius / _MIN_PERIOD)), 0) + 1):
        image, scale = gray.get_level(0.5**depth)
        size = np.minimum(image.shape[::-1], _WINDOW_SIZE)
        if size.min() < 2 * _MAX_PERIOD + 4:
            break
        candidates = []
        step = max(_WINDOW_SIZE / 3, radius * scale / 2)
        origins = center * scale - size / 2 + step * np.array([*product(range(-2, 3), repeat=2)])
        for origin in np.unique(origins.clip(0, image.shape[::-1] - size).astype(int), axis=0):
            window = image[origin[1] : origin[1] + size[1], origin[0] : origin[0] + size[0]]
            if lattice := _find_basis(window):
                basis, correlation = lattice
                position = (origin + size / 2) / scale
                seed = np.vstack([np.c_[basis.T / scale, position], [0, 0, 1]])
                distance = np.linalg.norm(position - center) / radius
                candidates.append((correlation / (1 + distance / 4), seed))
        candidates.sort(key=lambda candidate: -candidate[0])
        seeds += [seed for _, seed in candidates[:_SEED_COUNT]]
    return seeds


def _find_basis(window: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the (2, 2) shortest lattice vectors of a window, and their lower autocorrelation."""
    detail = cv2.GaussianBlur(window, (0, 0), 1) - cv2.GaussianBlur(window, (0, 0), 4)
    detail /= np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 6) + 1)  # equalizes glare and shadow
    padded_shape = np.add(detail.shape, _MAX_PERIOD)
    spectrum = np.abs(np.fft.rfft2(detail, padded_shape, (0, 1))) ** 2
    lags = np.arange(-_MAX_PERIOD, _MAX_PERIOD + 1)
    sums = np.fft.irfft2(spectrum, padded_shape, (0, 1))[np.ix_(lags, lags)]
    means = sums / np.outer(*(side - np.abs(lags) for side in detail.shape))
    correlation = (means / (means[_MAX_PERIOD, _MAX_PERIOD] + 1e-9)).astype(np.float32)
    is_peak = correlation == cv2.dilate(correlation, np.ones((3, 3)))
    is_peak[_MAX_PERIOD, _MAX_PERIOD] = is_peak[[0, -1]] = is_peak[:, [0, -1]] = False
    threshold = max(_MIN_AUTOCORRELATION, _MIN_PEAK_FRACTION * correlation[is_peak].max(initial=0))
    rows, columns = np.nonzero(is_peak & (correlation > threshold))
    vectors = lags[columns] + 1j * lags[rows]
    order = np.argsort(np.abs(vectors))
    if not len(order) or abs(vectors[order[0]]) < _MIN_PERIOD:
        return None
    transverse = order[np.abs(np.sin(np.angle(vectors[order] / vectors[order[0]]))) > 0.5]
    if not len(transverse):
        return None
    peaks = rows[[order[0], transverse[0]]], columns[[order[0], transverse[0]]]
    basis = _refine_peaks(correlation, *peaks) - _MAX_PERIOD
    if np.linalg.cond(basis) > _MAX_ANISOTROPY:
        return None
    return basis, float(correlation[peaks].min())


def _refine_peaks(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the (N, 2) x and y of interior local maxima, from a parabola along each axis."""
    before, peaks, after = (
        np.column_stack([values[rows, columns + step], values[rows + step, columns]])
        for step in (-1, 0, 1)
    )
    offsets = (after - before) / np.maximum(4 * peaks - 2 * before - 2 * after, 1e-6)
    return np.column_stack([columns, rows]) + offsets.clip(-0.5, 0.5)


def _grow_lattice(
    gray: ImagePyramid, homography: np.ndarray, fish_points: np.ndarray, fish_radius: float
) -> Grid | None:
    """Extend a seed over the surroundings of the fish, and keep the nodes of one plane there."""
    # Move the origin to a crossing: where the mean square's two profiles are most extreme.
    cell = _split_cells(_rectify_image(gray, homography, 2)).mean(axis=(0, 1))
    profiles = cell.mean(axis=0), cell.mean(axis=1)
    phase = [np.abs(profile - np.median(profile)).argmax() + 0.5 for profile in profiles]
    shift = np.array(phase) / _CELL_SIZE - 0.5
    homography = homography @ np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])
    template = np.median(_split_cells(_rectify_image(gray, homography, 2)), axis=(0, 1))

    period = _compute_period(homography, homography[:2, 2])
    margin = max(_MIN_MARGIN, fish_radius / period)
    extent = np.linalg.norm(fish_points - homography[:2, 2], axis=1).max() / period + margin
    max_radius = min(math.ceil(extent), _MAX_RADIUS)
    hull = cv2.convexHull(fish_points.astype(np.float32))
    for radius in [*(r for r in (3, 6, 12, 24) if r < max_radius), max_radius, max_radius]:
        rectified = _rectify_image(gray, homography, radius)
        indices, positions = _match_nodes(rectified, template, radius)
        if len(indices) < _MIN_NODE_COUNT:
            return None
        pixels = _transform_points(positions, homography)
        if radius == max_radius:
            distances = [-cv2.pointPolygonTest(hull, point, True) for point in pixels.tolist()]
            is_near = (np.array(distances) > 0) & (np.array(distances) < margin * period)
            indices, pixels = indices[is_near], pixels[is_near]
            if len(indices) < _MIN_NODE_COUNT:
                return None
        homography, mask = cv2.findHomography(indices, pixels, cv2.RANSAC, _MAX_RESIDUAL * period)
        if homography is None or mask.sum() < max(
            _MIN_NODE_COUNT, _MIN_INLIER_FRACTION * len(mask)
        ):
            return None
    indices, pixels = indices[mask.ravel() > 0], pixels[mask.ravel() > 0]
    columns, rows = indices.astype(int).T + max_radius
    cells = _split_cells(rectified)[rows, columns]
    if _compute_axis_alignment(cells.mean(axis=0)) < _MIN_AXIS_ALIGNMENT:
        return None
    interval = _find_bold_interval(columns, cells.mean(axis=1).std(axis=1))
    if interval != _find_bold_interval(rows, cells.mean(axis=2).std(axis=1)):
        return None
    return Grid(pixels, indices, interval)


def _rectify_image(gray: ImagePyramid, homography: np.ndarray, radius: int) -> np.ndarray:
    """Resample a square of _CELL_SIZE pixels around each node from -`radius` to `radius`."""
    period = _compute_period(homography, homography[:2, 2] / homography[2, 2])
    image, scale = gray.get_level(min(_CELL_SIZE / period, 1))
    start, step = (0.5 / _CELL_SIZE - 0.5 - radius), 1 / _CELL_SIZE
    to_indices = np.array([[step, 0, start], [0, step, start], [0, 0, 1]])
    to_level = np.array([[scale, 0, -0.5], [0, scale, -0.5], [0, 0, 1]])
    size = ((2 * radius + 1) * _CELL_SIZE,) * 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    rectified = cv2.warpPerspective(image, to_level @ homography @ to_indices, size, flags=flags)
    return cv2.GaussianBlur(rectified, (0, 0), 0.8)


def _split_cells(rectified: np.ndarray) -> np.ndarray:
    """Return (rows, columns, _CELL_SIZE, _CELL_SIZE)."""
    count = len(rectified) // _CELL_SIZE
    return rectified.reshape(count, _CELL_SIZE, count, _CELL_SIZE).swapaxes(1, 2)


def _match_nodes(
    rectified: np.ndarray, template: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) indices of the nodes that match, and their positions in that unit."""
    half = _CELL_SIZE // 2
    padded = np.pad(rectified, (half, half - 1), mode="edge")
    correlation = cv2.matchTemplate(padded, template, cv2.TM_CCOEFF_NORMED)
    cells = _split_cells(correlation).reshape(2 * radius + 1, 2 * radius + 1, -1)
    y, x = np.divmod(cells.argmax(axis=2), _CELL_SIZE)
    is_centered = np.maximum(abs(x - half), abs(y - half)) <= _CELL_SIZE // 4
    rows, columns = np.nonzero(is_centered & (cells.max(axis=2) > _MIN_NODE_CORRELATION))
    peaks = _refine_peaks(
        correlation, rows * _CELL_SIZE + y[rows, columns], columns * _CELL_SIZE + x[rows, columns]
    )
    return np.column_stack([columns, rows]) - float(radius), (peaks - half) / _CELL_SIZE - radius


def _compute_axis_alignment(cell: np.ndarray) -> float:
    """Return the mean of cos(4 * gradient angle), weighted by the squared gradient."""
    dy, dx = np.gradient(cell)
    weights = dx**2 + dy**2
    return float((weights * np.cos(4 * np.arctan2(dy, dx))).sum() / (weights.sum() + 1e-9))


def _find_bold_interval(line_indices: np.ndarray, contrasts: np.ndarray) -> int:
    """Return the largest n for which every n-th line has more contrast than those between."""
    lines = np.unique(line_indices)
    strengths = np.array([np.median(contrasts[line_indices == line]) for line in lines])
    for interval in range(min(_MAX_BOLD_INTERVAL, len(lines) - 1), 1, -1):
        groups = [strengths[lines % interval == phase] for phase in np.unique(lines % interval)]
        *others, boldest = sorted(groups, key=np.median)
        limit = _MIN_BOLD_RATIO * max(map(np.median, others), default=np.inf)
        if len(boldest) > 1 and np.quantile(boldest, 0.25, method="lower") > limit:
            return interval
    return 1


def _transform_points(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points[None].astype(float), homography)[0]
