"""Sub-pixel outlines from binary masks, instance maps and a network's logits."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np
from contourpy import contour_generator

from mmfish.geometry.instance_maps import find_bounding_slices
from mmfish.geometry.outlines import compute_outline_area

# Gaussian sigma in pixels, chosen empirically: it removes the aliasing of an edge and keeps a fin
# ray that is one pixel thick.
SMOOTHING_SIGMA = 0.75
MIN_AREA_PX = 20  # smaller components are noise; chosen empirically
MIN_AREA_FRACTION = 0.005  # of the largest component, which is 1/14 of its length
_CROP_MARGIN = 3  # pixels; four times SMOOTHING_SIGMA

MaskTracer = Callable[[np.ndarray], list[np.ndarray]]


def trace_mask(mask: np.ndarray) -> list[np.ndarray]:
    """Trace the outer edge of each connected component. Holes are filled and noise is dropped.

    Args:
        mask: (H, W) bool.

    Returns:
        A (P, 2) polygon for each component, the largest first.
    """
    return _trace_components(mask, None, MIN_AREA_PX)


def trace_logits(logits: np.ndarray, min_area: float = MIN_AREA_PX) -> list[np.ndarray]:
    """As `trace_mask`, along the zero crossing of (H, W) `logits`."""
    return _trace_components(logits > 0, logits, min_area)


def trace_instances(
    instance_map: np.ndarray, trace: MaskTracer = trace_mask
) -> list[list[np.ndarray]]:
    """Trace each instance separately, so that touching fish keep their own outlines.

    Args:
        instance_map: (H, W) integers: 0 for the background and 1 to N for the instances.
        trace: Converts an (H, W) bool mask to (P, 2) polygons.

    Returns:
        The polygons of each instance that is not noise, the largest instance first.
    """
    outlines = []
    for instance_id, slices in enumerate(find_bounding_slices(instance_map), 1):
        rows, columns = (
            slice(max(axis.start - _CROP_MARGIN, 0), axis.stop + _CROP_MARGIN) for axis in slices
        )
        polygons = trace(instance_map[rows, columns] == instance_id)
        outlines.append([polygon + np.array([columns.start, rows.start]) for polygon in polygons])
    areas = np.array([compute_outline_area(outline) for outline in outlines])
    min_area = MIN_AREA_FRACTION * areas.max(initial=0)
    return [outlines[i] for i in np.argsort(-areas, kind="stable") if areas[i] > min_area]


def _trace_components(
    mask: np.ndarray, logits: np.ndarray | None, min_area: float
) -> list[np.ndarray]:
    contours, _ = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    min_area = max(min_area, MIN_AREA_FRACTION * areas.max(initial=0))
    order = np.argsort(-areas, kind="stable")
    return [_refine_contour(contours[i], mask.shape, logits) for i in order if areas[i] >= min_area]


def _refine_contour(
    contour: np.ndarray, shape: tuple[int, ...], logits: np.ndarray | None
) -> np.ndarray:
    low = np.maximum(contour.min(axis=(0, 1)) - _CROP_MARGIN, 0)
    high = np.minimum(contour.max(axis=(0, 1)) + _CROP_MARGIN + 1, shape[::-1])
    inside = np.zeros((high - low)[::-1], np.float32)
    cv2.drawContours(inside, [contour - low], 0, 1, cv2.FILLED)
    if logits is None:
        field = cv2.GaussianBlur(inside, (0, 0), SMOOTHING_SIGMA) - 0.5
        # Foreground pixels stay positive, so smoothing cannot disconnect a thin tail.
        field = np.where(inside > 0, np.maximum(field, 0.01), field)
    else:
        magnitude = np.abs(logits[low[1] : high[1], low[0] : high[0]]) + 1e-6
        field = np.where(inside > 0, magnitude, -magnitude)
    # Padding of opposite sign closes a truncated fish exactly on the image border.
    padded = -np.abs(np.pad(field, 1, mode="edge"))
    padded[1:-1, 1:-1] = field
    loops: list = list(contour_generator(z=padded, line_type="Separate").lines(0.0))
    return max(loops, key=lambda loop: compute_outline_area([loop]))[:-1] + low - 0.5
