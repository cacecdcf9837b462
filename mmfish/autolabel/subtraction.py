"""Fish outlines by background subtraction. The thresholds were chosen empirically."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import cv2
import numpy as np

from mmfish.autolabel.background import (
    FAINT_CONTRAST,
    MAX_FOREGROUND_FRACTION,
    BackgroundModel,
    preprocess_frame,
)
from mmfish.autolabel.blobs import (
    MIN_BLOB_AREA,
    Blob,
    compute_difference,
    find_blobs,
    match_exposure,
)
from mmfish.autolabel.tails import TailStats, TailTracer
from mmfish.geometry.tracing import trace_mask
from mmfish.structures import Fish

_MIN_AREA_FRACTION = 0.12  # of the median fish's area; smaller blobs are noise
_UPSAMPLE_BELOW_AREA = 100  # square pixels; at their own scale, tracing would discard such blobs
_FIN_CONTRAST = 0.12  # of the median contrast; the threshold that includes fins
_MIN_SHADOW_GAIN = 0.65  # the smallest fraction of the light that a shadow leaves
_SPLIT_THRESHOLD_FACTORS = 1.3, 1.7  # of the foreground threshold; separate fish that barely touch


def measure_tails(background: BackgroundModel, frames: Sequence[np.ndarray]) -> TailStats:
    """Return the median faint tail of the single fish in results of `preprocess_frame`."""
    tails: list[TailStats] = []
    for frame in frames:
        image = match_exposure(frame, background.image)
        bodies = [body for body, _ in _find_bodies(background, image) or ()]
        tracer = TailTracer(image, background.image, bodies)
        is_single = (0.4 < body.area / background.foreground.area < 1.6 for body in bodies)
        tails += map(tracer.measure_tail, compress(bodies, is_single))
    return TailStats(*np.median(tails or [TailStats()], axis=0))


def subtract_background(
    background: BackgroundModel, pixels: np.ndarray, tail: TailStats | None = None
) -> Fish | None:
    """Outline the foreground of an (H, W, 3) frame. `tail` is from `measure_tails`.

    Returns:
        Fish with outlines and scores, or None if too much of the frame differs from the
        background, as when a hand covers it or the light goes out. The outline of a fish with a
        faint tail has a second polygon, its opaque body.
    """
    image = match_exposure(preprocess_frame(pixels), background.image)
    if (bodies := _find_bodies(background, image)) is None:
        return None
    # A smaller blob may be the tail fin of another.
    obstacles = [body for body, _ in bodies if body.area > 0.4 * background.foreground.area]
    tracer = TailTracer(image, background.image, obstacles)
    scale, outlines, contrasts = round(len(pixels) / len(image)), [], []
    for body, contrast in sorted(bodies, key=lambda pair: -pair[0].area):
        if tracer.is_part_of_tail(body):
            continue
        whole = tracer.extend_body(body, tail or TailStats())
        polygons = map(_trace_blob, [body] if whole is body else [whole, body])
        if outline := [polygon * scale for polygon in polygons if polygon is not None]:
            outlines.append(outline)
            contrasts.append(contrast)
    return Fish.create(
        np.empty((len(outlines), 0, 2)),
        outlines=outlines,
        scores=np.minimum(contrasts, 0.8) / 0.8,
        crowd=np.less(contrasts, FAINT_CONTRAST),
    )


def _find_bodies(background: BackgroundModel, image: np.ndarray) -> list[tuple[Blob, float]] | None:
    """Return the opaque part of each fish, with its contrast relative to the median fish."""
    stats = background.foreground
    difference = compute_difference(image, background.image)
    if np.count_nonzero(difference > stats.threshold) > MAX_FOREGROUND_FRACTION * difference.size:
        return None
    # This includes a dark back and the fins, but not the blur around a strong edge.
    mask = difference > max(background.noise_floor, _FIN_CONTRAST * stats.contrast)
    peaks = cv2.dilate(cv2.min(difference, 2 * stats.contrast), np.ones((5, 5), np.uint8))
    mask &= difference > peaks // 3
    mask[mask] = ~_is_shadow(image[mask], background.image[mask], stats.contrast)
    side = 2 * int(stats.radius / 4) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, disc).view(bool)

    bodies = []
    for blob in find_blobs(mask, max(MIN_BLOB_AREA, _MIN_AREA_FRACTION * stats.area)):
        for part in _split_blob(blob, difference, background):
            contrast = np.quantile(part.select_pixels(difference), 0.9) / stats.contrast
            if contrast > FAINT_CONTRAST or part.area > stats.area / 2:
                bodies.append((part, contrast))
    return bodies


def _trace_blob(blob: Blob) -> np.ndarray | None:
    zoom = 3 if blob.area < _UPSAMPLE_BELOW_AREA else 1
    mask = cv2.resize(blob.mask.astype(np.float32), None, fx=zoom, fy=zoom) > 0.45
    return next((outline / zoom + blob.origin for outline in trace_mask(mask)), None)


def _is_shadow(colors: np.ndarray, background: np.ndarray, contrast: float) -> np.ndarray:
    """Classify (N, 3) pixels. A shadow scales all channels alike, and less than a fish does."""
    gains = (colors + 1.0) / (background + 1.0)
    is_mild = (gains.min(axis=1) > _MIN_SHADOW_GAIN) & (gains.max(axis=1) < 1 / _MIN_SHADOW_GAIN)
    is_faint = np.abs(colors - background.astype(int)).max(axis=1) < FAINT_CONTRAST * contrast
    color_shift = np.abs(colors - gains.mean(axis=1, keepdims=True) * background).max(axis=1)
    return is_mild & is_faint & (color_shift < np.maximum(0.08 * contrast, 5))


def _split_blob(blob: Blob, difference: np.ndarray, background: BackgroundModel) -> list[Blob]:
    """Split a large blob at a higher threshold, if every part is then shaped like a fish."""
    stats = background.foreground
    if blob.area < 1.4 * stats.area:
        return [blob]
    for factor in _SPLIT_THRESHOLD_FACTORS:
        cores = blob.mask & (difference[blob.window] > factor * stats.threshold)
        parts = list(find_blobs(cores, 0.35 * stats.area))
        are_fish = all(part.elongation > 0.65 * stats.elongation for part in parts)
        if len(parts) > 1 and are_fish and sum(part.area for part in parts) > 0.7 * blob.area:
            return [Blob(blob.window, _paste_mask(part, cores.shape)) for part in parts]
    return [blob]


def _paste_mask(blob: Blob, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[blob.window] = blob.mask
    return mask
