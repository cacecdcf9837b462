"""The background model of a fixed camera, estimated from frames that all contain fish.

The thresholds in this module were chosen empirically.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from mmfish.autolabel.blobs import Blob, compute_difference, dilate_mask, find_blobs, match_exposure
from mmfish.inference.workers import Workers, count_usable_cores

MAX_WORKING_PIXELS = 4_000_000  # larger frames are halved until they fit
MAX_FOREGROUND_FRACTION = 0.35  # of a frame's pixels
FAINT_CONTRAST = 0.45  # of the median contrast; below it: a reflection, shadow or very pale fish
_MAX_NOISE = 5  # gray levels by which the median pixel of a fixed camera may change
_THRESHOLD_FRACTION = 0.3  # of the fish's contrast: the foreground threshold
_STATISTICS_FRAME_COUNT = 8  # frames from which noise and blob statistics are computed
_BAND_ROWS = 16  # of all frames at once, which then fit in the processor's cache
_MIN_ELONGATION = 1.2  # of the median moving blob; rounder ones are not fish


class NoBackgroundError(Exception):
    """Background subtraction does not apply to a clip. The message is the reason."""


@dataclass(frozen=True)
class ForegroundStats:
    """The median blob that differs from the background."""

    contrast: float  # gray levels
    threshold: float  # the difference above which a pixel is foreground
    radius: float
    area: float
    elongation: float


@dataclass(frozen=True)
class BackgroundModel:
    """The scene without fish, and how fish differ from it."""

    image: np.ndarray  # (H, W, 3), at the scale of `preprocess_frame`
    noise_floor: float  # the difference below which no pixel is foreground
    foreground: ForegroundStats


def preprocess_frame(pixels: np.ndarray) -> np.ndarray:
    """Downscale a frame to at most MAX_WORKING_PIXELS, and smooth its pixel noise."""
    while pixels.shape[0] * pixels.shape[1] > MAX_WORKING_PIXELS:
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5)
    return cv2.GaussianBlur(pixels, (3, 3), 0.6)


def fit_background(frames: Sequence[np.ndarray]) -> BackgroundModel:
    """Estimate the background. A plain median would keep each fish that rests half of the time.

    Args:
        frames: (H, W, 3) results of `preprocess_frame`, spread over the clip.

    Raises:
        NoBackgroundError: The camera moves, or nothing shaped like a fish does.
    """
    by_brightness = np.argsort([frame[::8, ::8].mean() for frame in frames])
    frames = [match_exposure(frame, frames[by_brightness[len(frames) // 2]]) for frame in frames]
    samples = frames[:: -(-len(frames) // _STATISTICS_FRAME_COUNT)]
    median = _compute_median(frames)
    differences = [compute_difference(frame, median)[::4, ::4] for frame in samples]
    noise, upper_noise = np.median([np.quantile(d, [0.5, 0.75]) for d in differences], axis=0)
    if noise > _MAX_NOISE:
        raise NoBackgroundError("the camera or the scene moves")
    noise_floor = 8 + 4 * float(noise)
    # Below the noise floor, a difference counts only as part of a fish that rises above it.
    faint_floor = min(3 + 1.5 * float(upper_noise), noise_floor)
    stats = _measure_foreground(samples, median, noise_floor, faint_floor)
    strict_stats = replace(stats, threshold=max(stats.threshold, noise_floor))
    colors = _FishColors(samples, median, stats)
    estimate = _remove_resting_fish(median, frames, samples, strict_stats, colors)

    def mask_fish(frame: np.ndarray) -> np.ndarray:
        """Where `estimate` keeps the trace of a slow fish, the bare floor must not be masked."""
        mask = compute_difference(frame, estimate) > stats.threshold
        for blob in find_blobs(mask):
            mask[blob.window][blob.mask] = colors.match_blob(blob, frame, estimate)
        return dilate_mask(mask, 1 + stats.radius / 3)

    foreground_masks = _map_in_threads(mask_fish, frames)
    image = _compute_median(frames, foreground_masks)
    always_occluded = np.count_nonzero(foreground_masks, axis=0) == len(frames)
    image[always_occluded] = estimate[always_occluded]
    stats = _measure_foreground(samples, image, noise_floor, faint_floor)
    if not _has_static_edges(image, samples, stats):
        raise NoBackgroundError("the camera or the scene moves")
    if stats.elongation < _MIN_ELONGATION:
        raise NoBackgroundError("what moves is not shaped like a fish")
    return BackgroundModel(image, min(noise_floor, stats.threshold), stats)


def _map_in_threads(
    function: Callable[[Any], np.ndarray], items: Iterable[Any]
) -> list[np.ndarray]:
    return list(Workers(count_usable_cores()).run_tasks(partial(function, item) for item in items))


def _compute_median(
    frames: list[np.ndarray], excluded_masks: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Find the per-pixel median bit by bit, which for uint8 is many times faster than sorting."""

    def compute_band(top: int) -> np.ndarray:
        rows = slice(top, top + _BAND_ROWS)
        stack = np.array([frame[rows] for frame in frames])
        half_count: int | np.ndarray = len(frames) // 2
        if excluded_masks:  # 255 is below no candidate
            excluded = np.array([cv2.merge([m[rows].view(np.uint8)] * 3) for m in excluded_masks])
            stack |= excluded * np.uint8(255)
            half_count = (len(frames) - excluded.sum(axis=0, dtype=np.uint8)) // 2
        median = np.zeros_like(stack[0])
        for bit in np.array([128, 64, 32, 16, 8, 4, 2, 1], np.uint8):
            below_count = (stack < median + bit).view(np.uint8).sum(axis=0, dtype=np.uint8)
            median += (below_count <= half_count).view(np.uint8) * bit
        return median

    return np.concatenate(_map_in_threads(compute_band, range(0, len(frames[0]), _BAND_ROWS)))


def _measure_foreground(
    frames: list[np.ndarray], background: np.ndarray, noise_floor: float, faint_floor: float
) -> ForegroundStats:
    differences = [compute_difference(frame, background) for frame in frames]
    peaks = [
        (np.quantile(blob.select_pixels(difference), 0.9), blob.area)
        for difference in differences
        for blob in find_blobs(difference > noise_floor)
    ]
    if not peaks:
        raise NoBackgroundError("nothing moves")
    values, areas = np.transpose(peaks)
    contrast = _compute_weighted_median(values, areas * values)
    body_contrast = _measure_body_contrast(differences, faint_floor, contrast)
    if body_contrast < FAINT_CONTRAST * contrast:  # only a spot stands out, such as a fry's eyes
        contrast = body_contrast
    threshold = max(faint_floor, _THRESHOLD_FRACTION * contrast)
    blobs = [blob for difference in differences for blob in find_blobs(difference > threshold)]
    if not blobs:
        raise NoBackgroundError("nothing moves")
    # With these weights, neither many small blobs nor a few groups of fish dominate.
    weights = np.sqrt([blob.area for blob in blobs])
    sizes = np.array([(blob.radius, blob.area, blob.elongation) for blob in blobs])
    medians = (_compute_weighted_median(column, weights) for column in sizes.T)
    return ForegroundStats(contrast, threshold, *medians)


def _measure_body_contrast(differences: list[np.ndarray], floor: float, contrast: float) -> float:
    """Return the contrast that half of a fish's length reaches, for blobs that reach `contrast`."""
    medians, areas = [], []
    for difference in differences:
        for blob in find_blobs(difference > floor):
            values = blob.select_pixels(difference)
            if values.max() >= contrast:
                points = np.argwhere(blob.mask)
                positions = points @ np.linalg.eigh(np.cov(points.T))[1][:, -1]
                sections = (positions - positions.min()).astype(int)
                maxima = np.zeros(sections.max() + 1, np.uint8)
                np.maximum.at(maxima, sections, values)
                medians.append(np.median(maxima))
                areas.append(np.count_nonzero(values >= contrast))
    return _compute_weighted_median(np.array(medians), np.array(areas))


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(cumulative, cumulative[-1] / 2)])


def _remove_resting_fish(
    median: np.ndarray,
    frames: list[np.ndarray],
    samples: list[np.ndarray],
    stats: ForegroundStats,
    colors: _FishColors,
) -> np.ndarray:
    """Replace each fish in the median image by the frame that best matches its surroundings."""
    surroundings = _remove_thin_objects(median, stats.radius)
    kernel_size = (2 * round(stats.radius / 3) + 1,) * 2
    residual = compute_difference(median, surroundings)
    estimate, min_error = median.copy(), cv2.blur(residual, kernel_size) // 2
    is_candidate = min_error > stats.threshold / 4
    errors = _map_in_threads(
        lambda frame: cv2.blur(compute_difference(frame, surroundings), kernel_size), frames
    )
    for frame, error in zip(frames, errors, strict=True):
        cv2.copyTo(frame, ((error < min_error) & is_candidate).view(np.uint8), estimate)
        min_error = cv2.min(min_error, error)

    # A dark fish over a bright mark can match the surroundings better than the bare mark does.
    for blob in find_blobs(compute_difference(estimate, median) > stats.threshold / 3, 1):
        if not colors.match_blob(blob, median, estimate):
            estimate[blob.window][blob.mask] = blob.select_pixels(median)

    # What no frame uncovers is inpainted, if it has the brightness of the moving fish.
    is_fish_bin = _find_fish_brightness_bins(samples, estimate, stats.threshold)
    uncovered = compute_difference(estimate, median) > stats.threshold
    for blob in find_blobs(residual > stats.threshold):
        has_moved = blob.select_pixels(uncovered).mean() > 0.15
        if has_moved or _is_fish_shaped(blob, stats):
            static = Blob(blob.window, blob.mask & ~uncovered[blob.window])
            bins = _bin_brightness(static.select_pixels(median))
            if static.area and is_fish_bin[bins].mean() > 0.8:
                region = dilate_mask(static.mask, 1 + stats.radius / 4)
                estimate[blob.window][region] = surroundings[blob.window][region]
    return estimate


class _FishColors:
    """The directions in color space in which the moving fish differ from the `median` image."""

    def __init__(self, frames: list[np.ndarray], median: np.ndarray, stats: ForegroundStats):
        sums = [
            _sum_color_change(blob, frame, median)
            for frame in frames
            for blob in find_blobs(compute_difference(frame, median) > stats.threshold)
        ]
        self._weights = np.linalg.norm(sums, axis=1)
        self._directions = sums / self._weights.clip(1)[:, None]

    def match_blob(self, blob: Blob, image: np.ndarray, background: np.ndarray) -> bool:
        """Return whether `blob` in `image` differs from `background` as a tenth of the fish do."""
        change = _sum_color_change(blob, image, background)
        is_similar = self._directions @ change > 0.5 * np.linalg.norm(change)
        return bool(self._weights[is_similar].sum() >= 0.1 * self._weights.sum())


def _sum_color_change(blob: Blob, image: np.ndarray, background: np.ndarray) -> np.ndarray:
    return (blob.select_pixels(image).astype(float) - blob.select_pixels(background)).sum(axis=0)


def _remove_thin_objects(image: np.ndarray, radius: float) -> np.ndarray:
    """Apply a median filter several fish thicknesses wide, which keeps large objects' edges."""
    scale = 1 / max(radius / 3, 1)
    downscaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.medianBlur(downscaled, 27), image.shape[1::-1])


def _is_fish_shaped(blob: Blob, stats: ForegroundStats) -> bool:
    return 0.4 < blob.area / stats.area < 2.5 and 0.6 < blob.elongation / stats.elongation < 1.6


def _find_fish_brightness_bins(
    frames: list[np.ndarray], background: np.ndarray, threshold: float
) -> np.ndarray:
    """Return (16,) booleans: whether more than 1% of the foreground falls in each bin."""
    pixels = np.concatenate(
        [frame[compute_difference(frame, background) > threshold] for frame in frames]
    )
    return np.bincount(_bin_brightness(pixels), minlength=16) > 0.01 * len(pixels)


def _bin_brightness(pixels: np.ndarray) -> np.ndarray:
    return pixels.sum(axis=1, dtype=int) // 48


def _has_static_edges(
    background: np.ndarray, frames: list[np.ndarray], stats: ForegroundStats
) -> bool:
    """Detect camera motion from the background's edges, since a uniform floor hides it."""
    kernel = np.ones((3, 3), np.uint8)
    gradient = compute_difference(cv2.dilate(background, kernel), cv2.erode(background, kernel))
    edges = gradient > stats.threshold
    masks = [compute_difference(frame, background) > stats.threshold for frame in frames]
    if np.median([mask.mean() for mask in masks]) > MAX_FOREGROUND_FRACTION:
        return False
    if np.count_nonzero(edges) < 4 * np.sqrt(stats.area):  # less than one fish's perimeter
        return True
    return bool(np.median([mask[edges].mean() for mask in masks]) < MAX_FOREGROUND_FRACTION)
