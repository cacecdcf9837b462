"""The geometry of arenas, ignored regions, zones and counting lines."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from mmfish.geometry.points import to_complex, to_xy
from mmfish.io.regions import Region
from mmfish.morphometry.scale import Scale
from mmfish.structures import Fish


def select_regions(regions: Sequence[Region], region_type: str) -> list[Region]:
    return [region for region in regions if region.type == region_type]


def compute_box_centers(fish: Fish) -> np.ndarray:
    """Return the complex (N,) positions that decide the arena of each fish."""
    return to_complex(fish.boxes[:, :2] + fish.boxes[:, 2:]) / 2


def compute_signed_distances(polygon: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (N,) distances from complex `points` to a (P, 2) polygon's edge, positive inside."""
    contour = np.asarray(polygon, np.float32)
    return np.array([cv2.pointPolygonTest(contour, xy, True) for xy in to_xy(points).tolist()])


class PolygonIndex:
    """Finds the polygon that contains a point, among those whose bounding box does."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._contours = [np.array(region.points, np.float32) for region in regions]
        bounds = [(contour.min(axis=0), contour.max(axis=0)) for contour in self._contours]
        self._low, self._high = np.reshape(bounds, (-1, 2, 2)).swapaxes(0, 1)

    def find_polygons(self, points: np.ndarray, max_distance: float = 0) -> np.ndarray:
        """Return the (N,) index of the polygon in which each complex point is deepest, or -1.

        A point that is outside all polygons gets the nearest within `max_distance`.
        """
        xy = to_xy(points)[:, None]
        is_near = ((xy >= self._low - max_distance) & (xy <= self._high + max_distance)).all(axis=2)
        indices, depths = np.full(len(points), -1), np.full(len(points), -max_distance, float)
        for row, index in np.argwhere(is_near).tolist():
            depth = cv2.pointPolygonTest(self._contours[index], xy[row, 0].tolist(), True)
            if depth >= depths[row]:
                indices[row], depths[row] = index, depth
        return indices


def compute_arena_scale(arena: Region, scale: Scale | None) -> Scale | None:
    """Return the scale that the arena's `width_mm` gives, else the `scale` of the whole image."""
    if arena.width_mm is None:
        return scale
    camera = scale.camera if scale else None
    points = camera.undistort(np.array(arena.points)) if camera else np.array(arena.points)
    return Scale.from_mm_per_px(arena.width_mm / np.ptp(points[:, 0]), camera)
