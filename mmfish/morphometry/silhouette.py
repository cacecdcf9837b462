"""Tests whether an outline can be a fish of any body form, from an eel to a batfish.

The limits were chosen empirically, to pass rendered body forms and labeled salmon and pompano.
"""

import cv2
import numpy as np

from mmfish.geometry.midline import CONTOUR_POINT_COUNT, SECTION_COUNT, compute_cross_sections
from mmfish.geometry.polylines import (
    compute_polygon_area,
    compute_polyline_length,
    resample_polyline,
)

# Every fish narrows toward its tail. The limit is the least depth in the 30% at either end, over
# the greatest depth. The outermost sections are skipped, since a board's corner is narrow there.
MAX_TAIL_DEPTH = 0.72
_END_SECTIONS = slice(3, int(0.3 * SECTION_COUNT))
# A body less deep than this fraction of its length is like an eel, whose tail narrows late.
MAX_ELONGATE_RATIO, MAX_ELONGATE_TAIL_DEPTH = 0.12, 0.9
# A body deeper than this fraction of its length has a tail that stands out of its convex hull.
MIN_DEEP_RATIO, MAX_DEEP_SOLIDITY = 0.45, 0.975
MIN_FILL_FRACTION = 0.7  # of the area that the cross-sections span; a frame or a comb has less
MAX_PERIMETER_RATIO = 2.0  # to the convex hull; spread fins give about 1.4
MIN_DEPTH_RATIO = 0.012  # depth over length; thinner outlines are edges or wires


def is_fish_shaped(outline: np.ndarray, midline: np.ndarray) -> bool:
    """Return whether a (P, 2) outline with its (SECTION_COUNT, 2) midline is within all limits."""
    contour = resample_polyline(outline, CONTOUR_POINT_COUNT, closed=True)
    _, depths = compute_cross_sections(contour, midline)
    length, depth = compute_polyline_length(midline), depths.max()
    hull, area = cv2.convexHull(outline.astype(np.float32)), compute_polygon_area(outline)
    tail_depth = min(depths[_END_SECTIONS].min(), depths[::-1][_END_SECTIONS].min())
    is_elongate, is_deep = depth < MAX_ELONGATE_RATIO * length, depth > MIN_DEEP_RATIO * length
    return bool(
        depth > MIN_DEPTH_RATIO * length
        and tail_depth < (MAX_ELONGATE_TAIL_DEPTH if is_elongate else MAX_TAIL_DEPTH) * depth
        and not (is_deep and area > MAX_DEEP_SOLIDITY * cv2.contourArea(hull))
        and area > MIN_FILL_FRACTION * depths.mean() * length
        and compute_polyline_length(contour) < MAX_PERIMETER_RATIO * cv2.arcLength(hull, True)
    )
