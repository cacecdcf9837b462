"""Measures the fish of one image, from their outlines or their keypoints."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mmfish.geometry.line_fit import AxisMethod, Extent, fit_extent
from mmfish.geometry.midline import fit_midline
from mmfish.geometry.outlines import compute_outline_area
from mmfish.geometry.polylines import compute_polygon_area, compute_polyline_length
from mmfish.morphometry.flags import (
    CURLED_RATIO,
    FlagColumns,
    compute_outline_flags,
    compute_pose_flags,
    flag_bent,
    flag_touching,
)
from mmfish.morphometry.landmarks import Distances, fit_keypoint_midline
from mmfish.morphometry.scale import MAX_SCALE_ERROR, Scale
from mmfish.shape import ShapeModel
from mmfish.structures import Fish

MIN_MAIN_POLYGON_FRACTION = 0.995  # of a fish's area; the tolerance of MAX_SCALE_ERROR
# A mean shape thinner than this fraction of its length has all keypoints on the midline, and so no
# width. Chosen empirically.
MIN_RELATIVE_WIDTH = 0.06

Sizes = dict[str, float]  # length, width, area, midline and the named distances; NaN if unknown
ScaleFinder = Callable[[list[np.ndarray]], list[Scale | None]]  # from each fish's (P, 2) points


@dataclass
class Measurement:
    """The sizes of one fish, and the geometry in pixels that they were measured on."""

    pixels: Sizes
    millimeters: Sizes | None  # None without a scale
    heading: float  # degrees in the image
    flags: list[str]
    ends: np.ndarray  # (2, 2) tail and head end of the length
    box: np.ndarray  # (4, 2) the rectangle of length and width
    midline: np.ndarray  # (M, 2)
    points: np.ndarray  # (P, 2) the outline, or the keypoints


@dataclass(frozen=True)
class FishMeasurer:
    """Measures outlines or, given a `shape` model, keypoints.

    Args:
        method: How the axis of an outline is fitted.
        shape: The shape model of the keypoints; None to measure outlines.
        distances: Additional named paths through the keypoints.
        follows_midline: The length of a bent fish is that of its midline, and only a curled fish
            is flagged.
    """

    method: AxisMethod = "line"
    shape: ShapeModel | None = None
    distances: Distances = field(default_factory=dict)
    follows_midline: bool = False

    @property
    def size_names(self) -> list[str]:
        return ["length", "width", "area", "midline", *self.distances]

    def measure_fish(
        self,
        fish: Fish,
        size: tuple[int, int],
        scale: Scale | ScaleFinder | None = None,
        are_instances: bool = False,
    ) -> list[Measurement]:
        """Measure the fish of one image, in order.

        Args:
            fish: With keypoints if there is a shape model, otherwise with outlines.
            size: The image width and height.
            scale: Converts to millimeters, or finds a scale for each fish.
            are_instances: Each outline was labeled as one fish, and is not a blob of a mask.
        """
        if not len(fish):
            return []
        if self.shape:
            keypoints = self.shape.impute_keypoints(fish.keypoints)
            points, midlines = list(keypoints), fit_keypoint_midline(keypoints, self.shape)
            measured_points = [index for path in self.distances.values() for index in path]
            flags = compute_pose_flags(fish, midlines, size, self.shape, measured_points)
            flags["touching"] = flag_touching(midlines)
        else:
            points, midlines, flags = _analyze_outlines(fish, size, are_instances)
            # A mask model's score does not tell a fish from an object that it has never seen.
            flags["unverified"] = fish.unfamiliar
        flags["unfamiliar"] = fish.unfamiliar
        if self.follows_midline:
            flags["bent"] = flag_bent(midlines, CURLED_RATIO)
        scales = scale(points) if callable(scale) else [scale] * len(fish)
        return [
            self._measure_instance(
                points[row], midlines[row], [name for name in flags if flags[name][row]], own_scale
            )
            for row, own_scale in enumerate(scales)
        ]

    def _measure_instance(
        self, points: np.ndarray, midline: np.ndarray, flags: list[str], scale: Scale | None
    ) -> Measurement:
        pixels, ends, box = self._compute_sizes(points, midline)
        millimeters = None
        if scale:
            plane_points = scale.to_mm(points)
            if np.isnan(plane_points).any():
                flags.append("no_scale")
            else:
                millimeters, ends, box = self._compute_sizes(plane_points, scale.to_mm(midline))
                ends, box = scale.to_pixels(ends), scale.to_pixels(box)
                if scale.estimate_relative_error(ends) > MAX_SCALE_ERROR:
                    flags.append("weak_scale")
        dx, dy = ends[1] - ends[0]
        heading = math.degrees(math.atan2(dy, dx)) % 360
        return Measurement(pixels, millimeters, heading, flags, ends, box, midline, points)

    def _compute_sizes(
        self, points: np.ndarray, midline: np.ndarray
    ) -> tuple[Sizes, np.ndarray, np.ndarray]:
        """Return the sizes in the unit of `points`, the (2, 2) ends and the (4, 2) box."""
        ends = midline[[0, -1]]
        forward = ends[1] - ends[0]
        if self.shape:
            length = math.hypot(*forward)
            extent = Extent.from_points(points, forward / (length or 1))
            has_width = np.ptp(self.shape.mean.imag) >= MIN_RELATIVE_WIDTH
            sizes = {"length": length, "width": extent.width if has_width else math.nan}
            sizes["area"] = math.nan
        else:
            extent = fit_extent(points, self.method).orient_towards(forward)
            ends = extent.ends
            sizes = {
                "length": extent.length,
                "width": extent.width,
                "area": compute_polygon_area(points),
            }
        sizes["midline"] = compute_polyline_length(midline)
        if self.follows_midline and flag_bent(midline[None])[0]:
            sizes["length"], ends = sizes["midline"], midline[[0, -1]]
        sizes |= {
            name: compute_polyline_length(points[path]) for name, path in self.distances.items()
        }
        return sizes, ends, extent.corners


def _analyze_outlines(
    fish: Fish, size: tuple[int, int], are_instances: bool
) -> tuple[list[np.ndarray], np.ndarray, FlagColumns]:
    """Return the largest polygon of each fish, the (N, M, 2) midlines and the flags."""
    polygons = [max(parts, key=compute_polygon_area) for parts in fish.outlines]
    midlines = np.array([fit_midline(polygon) for polygon in polygons])
    main_areas = np.array(list(map(compute_polygon_area, polygons)))
    total_areas = np.array(list(map(compute_outline_area, fish.outlines)))
    flags = {"in_parts": main_areas <= MIN_MAIN_POLYGON_FRACTION * total_areas}
    return (
        polygons,
        midlines,
        flags | compute_outline_flags(polygons, midlines, size, are_instances),
    )
