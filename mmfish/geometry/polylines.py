"""Polylines and polygons, as (P, 2) arrays of vertices."""

import numpy as np

from mmfish.geometry.outlines import compute_outline_area


def compute_polygon_area(polygon: np.ndarray) -> float:
    """Return the area enclosed by a (P, 2) polygon."""
    return compute_outline_area([polygon])


def resample_polyline(points: np.ndarray, count: int, closed: bool = False) -> np.ndarray:
    """Return (count, 2) equally spaced points along a (P, 2) polyline, or a closed polygon."""
    if closed:
        points = np.vstack([points, points[:1]])
    arc_lengths = _compute_arc_lengths(points)
    positions = np.linspace(0, arc_lengths[-1], count, endpoint=not closed)
    return np.column_stack([np.interp(positions, arc_lengths, column) for column in points.T])


def _compute_arc_lengths(line: np.ndarray) -> np.ndarray:
    """Return the (P,) arc length from the start of a (P, 2) polyline to each point."""
    arc_lengths = np.zeros(len(line))
    np.hypot(*(line[1:] - line[:-1]).T).cumsum(out=arc_lengths[1:])
    return arc_lengths


def compute_polyline_length(line: np.ndarray) -> float:
    """Return the arc length of a (P, 2) polyline."""
    return float(_compute_arc_lengths(line)[-1])
