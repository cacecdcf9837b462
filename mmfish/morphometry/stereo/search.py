"""Finds a fish that is marked in one view along its epipolar line in the other."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from mmfish.morphometry.stereo.bodies import BOX, Bodies, compute_chords
from mmfish.morphometry.stereo.geometry import EpipolarImage
from mmfish.morphometry.stereo.patches import align_bodies, align_ends, build_patches

# All chosen empirically.
_TEMPLATE_LENGTH = 40  # samples along the body
# The disparity gradient along the body. 0.6 shortens or stretches a horizontal fish by 60%.
_GRADIENTS = np.linspace(-0.6, 0.6, 17)
_MAX_BOX_GRADIENT = 0.16
_MAX_ANGLE_DEG = 70.0  # of a hypothesis to the image plane
_EPIPOLAR_TOLERANCE, _MIN_EPIPOLAR_TOLERANCE_PX = 0.06, 3.0  # the first in body lengths
_CANDIDATE_COUNT = 5
_MIN_SEPARATION = 0.3  # of two distinct candidates, in body lengths
_MIN_CORRELATION = 0.5
# A match is ambiguous if its dissimilarity exceeds this fraction of a rival's (Lowe's ratio test).
_MAX_DISSIMILARITY_RATIO = 0.8


@dataclass
class Match:
    midline: np.ndarray  # (M, 2) epipolar coordinates in the other view
    correlation: float
    is_ambiguous: bool


def search_bodies(
    source: EpipolarImage, target: EpipolarImage, bodies: Bodies
) -> list[Match | None]:
    """Find each of `bodies`, which are in the epipolar coordinates of `source`, in `target`."""
    return [
        _search_body(source, target, midline, half_width, kind == BOX)
        for midline, half_width, kind in zip(
            bodies.midlines, bodies.half_widths, bodies.kinds, strict=True
        )
    ]


def _search_body(
    source: EpipolarImage,
    target: EpipolarImage,
    midline: np.ndarray,
    half_width: float,
    is_box: bool,
) -> Match | None:
    """Take the best candidate whose own best match in `source` is this fish.

    That check rejects a similar neighbor, also when the fish itself is hidden in `target`.
    """
    candidates, correlations = _find_candidates(source, target, midline, half_width, is_box)
    if not len(candidates) or correlations[0] < _MIN_CORRELATION:
        return None
    matches: list[Match] = []
    for candidate, correlation in zip(candidates, correlations, strict=True):
        is_rival = matches and _are_comparable(matches[0].correlation, correlation)
        if correlation < _MIN_CORRELATION or (matches and not is_rival):
            break
        returned, scores = _find_candidates(target, source, candidate, half_width, is_box)
        distances = np.linalg.norm((returned - midline).mean(axis=1), axis=1)
        is_own = distances < _MIN_SEPARATION * compute_chords(midline)
        if is_own[:1].any():
            is_ambiguous = any(_are_comparable(scores[0], score) for score in scores[~is_own])
            matches.append(Match(candidate, correlation, is_ambiguous))
    best = matches[0] if matches else Match(candidates[0], correlations[0], True)
    best.is_ambiguous |= len(matches) > 1
    if not is_box:
        best.midline = align_ends(source, target, midline, best.midline)
    return best


def _are_comparable(best: float, rival: float) -> bool:
    return bool(1 - best > _MAX_DISSIMILARITY_RATIO * (1 - rival))


def _find_candidates(
    source: EpipolarImage,
    target: EpipolarImage,
    midline: np.ndarray,
    half_width: float,
    is_box: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (C, M, 2) distinct refined midlines and their (C,) correlations, best first."""
    midlines = _scan_epipolar_line(source, target, midline, half_width, is_box)
    if not len(midlines):
        return midlines, np.empty(0)
    sources, half_widths = (
        np.broadcast_to(midline, midlines.shape),
        np.full(len(midlines), half_width),
    )
    midlines, correlations = align_bodies(source, target, sources, midlines, half_widths)
    order = np.argsort(-correlations)
    centers = midlines[order].mean(axis=1)[:, 0]
    is_close = np.abs(centers[:, None] - centers) < _MIN_SEPARATION * compute_chords(midline)
    order = order[~np.tril(is_close, -1).any(axis=1)]
    return midlines[order], correlations[order]


def _scan_epipolar_line(
    source: EpipolarImage,
    target: EpipolarImage,
    midline: np.ndarray,
    half_width: float,
    is_box: bool,
) -> np.ndarray:
    """Correlate the body as a planar patch at each depth and tilt; return (C, M, 2) peaks."""
    geometry, length = source.geometry, float(compute_chords(midline))
    spacing, center = max(length / _TEMPLATE_LENGTH, 1), midline.mean(axis=0)
    axis = (midline[-1] - midline[0]) / length
    patch = build_patches(midline[None], np.array([half_width]))[0]
    outline = np.concatenate([patch[:, 0], patch[::-1, -1]]) - center
    radii = np.ceil(np.abs(outline).max(axis=0) / spacing).astype(int)
    radii[0] += int(_GRADIENTS.max() * length / 2 / spacing) + 1
    slack = round(max(_EPIPOLAR_TOLERANCE * length, _MIN_EPIPOLAR_TOLERANCE_PX) / spacing)

    # The range of u runs from infinite distance to the border of the image.
    low, high = geometry.get_bounds(target.side)[:, 0]
    positions = np.arange(*((low, center[0]) if target.side else (center[0], high)), spacing)
    if not len(positions):
        return np.empty((0, *midline.shape))
    columns = positions[0] + spacing * np.arange(-radii[0], len(positions) + radii[0])
    rows = center[1] + spacing * np.arange(-radii[1] - slack, radii[1] + slack + 1)
    strip = target.sample_grid(np.stack(np.meshgrid(columns, rows), axis=-1), spacing)
    strip -= strip.mean(axis=(0, 1))
    squared_strip = np.einsum("hwc,hwc->hw", strip, strip)
    grid = np.stack(np.meshgrid(*(spacing * np.arange(-r, r + 1) for r in radii)), axis=-1)

    gradients = _GRADIENTS[np.abs(_GRADIENTS) <= (_MAX_BOX_GRADIENT if is_box else np.inf)]
    warps = np.eye(2) + gradients[:, None, None] * np.outer(axis, [1, 0])  # of row vectors
    scores = np.empty((len(warps), 2 * slack + 1, len(positions)), np.float32)
    centers = np.column_stack([positions, np.full(len(positions), center[1])])
    for index, warp in enumerate(warps):
        ends = midline[[0, -1]], centers[:, None] + (midline[[0, -1]] - center) @ warp
        points = geometry.triangulate(ends[source.side], ends[target.side])
        is_feasible = geometry.compute_ranges_and_angles(points)[1] < _MAX_ANGLE_DEG
        if is_box or abs(gradients[index]) < 1e-9:
            is_feasible[:] = True
        scores[index] = -1
        if is_feasible.any():
            mask = np.zeros(grid.shape[:2], np.uint8)
            cv2.fillPoly(mask, [np.rint(outline @ warp / spacing + radii).astype(np.int32)], (1,))
            template = source.sample_grid(center + grid @ np.linalg.inv(warp), spacing)
            correlations = _correlate_template(
                strip, squared_strip, template, mask.astype(np.float32)
            )
            scores[index][:, is_feasible] = correlations[:, is_feasible]

    profile = scores.max(axis=(0, 1))
    peaks: list[np.ndarray] = []
    while len(peaks) < _CANDIDATE_COUNT and profile.max() > 0:
        column = profile.argmax()
        warp_index, row = np.unravel_index(scores[..., column].argmax(), scores.shape[:2])
        offset = np.array([0, (row - slack) * spacing])
        peaks.append(centers[column] + offset + (midline - center) @ warps[warp_index])
        profile[np.abs(positions - positions[column]) < _MIN_SEPARATION * length] = -1
    return np.reshape(peaks, (-1, *midline.shape))


def _correlate_template(
    strip: np.ndarray, squared_strip: np.ndarray, template: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return the masked normalized correlation, in which a uniform region scores 0."""
    weights = mask / mask.sum()
    centered = template - np.einsum("hw,hwc->c", weights, template)
    covariances = cv2.matchTemplate(strip, centered * weights[..., None], cv2.TM_CCORR)
    variances = cv2.matchTemplate(squared_strip, weights, cv2.TM_CCORR)
    for channel in cv2.split(strip):
        variances -= cv2.matchTemplate(channel, weights, cv2.TM_CCORR) ** 2
    template_variance = np.einsum("hw,hwc->", weights, centered**2)
    noise_variance = 1.0  # of 8-bit quantization and rounding errors
    return covariances / np.sqrt((variances.clip(0) + noise_variance) * (template_variance + 1e-3))
