"""Midline keypoints of outlined fish, and the features that tell the head from the tail.

The constants in this module were chosen empirically.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mmfish.autolabel.motion import estimate_motion_direction
from mmfish.geometry.line_fit import get_perpendicular
from mmfish.geometry.midline import compute_taper, fit_midline
from mmfish.geometry.outlines import compute_outline_area, fill_outline
from mmfish.geometry.polylines import compute_polyline_length, resample_polyline
from mmfish.geometry.sampling import ImagePyramid
from mmfish.morphometry.contact import find_touching_polygons, is_merged_outline
from mmfish.morphometry.flags import flag_cut
from mmfish.structures import Fish, Skeleton

SKELETON = Skeleton(
    ("head", "front", "body", "rear", "tail"), ((0, 1), (1, 2), (2, 3), (3, 4)), head=0, tail=4
)
_GRID_LENGTH, _GRID_WIDTH = 32, 24  # samples along and across a straightened fish
_GRID_RADIUS = 0.375  # body lengths to either side of the midline
_MAX_FORK_PERCENT = 20  # of the body length: the deepest tail fork
_MAX_TIP_SHIFT = 0.08  # body lengths; the tip of a tail lobe is farther from the midline
_RASTER_LENGTH = 64  # pixels: the body length at which an outline is filled


@dataclass
class BodyFeatures:
    """One row per fish. A positive `taper` or `motion` indicates that point 0 is the head."""

    taper: np.ndarray  # (N,)
    motion: np.ndarray  # (N,) from -1 to 1
    masks: np.ndarray  # (N, _GRID_LENGTH, _GRID_WIDTH) the straightened mask, from 0 to 1
    crops: np.ndarray  # (N, _GRID_LENGTH, _GRID_WIDTH) the straightened gray image
    coverage: np.ndarray  # (N,) the fraction of the outline's area inside the grid
    is_merged: np.ndarray  # (N,) the outline has the notches of two fish
    is_cut: np.ndarray  # (N,) it reaches the image border
    is_touching: np.ndarray  # (N,) it reaches another outline

    @classmethod
    def concatenate(cls, parts: Sequence[BodyFeatures]) -> BodyFeatures:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: np.ndarray) -> BodyFeatures:
        return BodyFeatures(*(column[rows] for column in vars(self).values()))


def create_outlined_fish(
    outlines: Sequence[np.ndarray], scores: ArrayLike, crowd: ArrayLike | None = None
) -> Fish:
    """Create N fish without keypoints from (P, 2) outlines and (N,) scores."""
    return Fish.create(
        np.empty((len(outlines), 0, 2)),
        outlines=[[outline] for outline in outlines],
        scores=scores,
        crowd=crowd,
    )


def extract_features(
    fish: Fish, pixels: np.ndarray, neighbors: dict[int, np.ndarray]
) -> tuple[Fish, BodyFeatures]:
    """Fit a midline to each outline, and sample the frame along it.

    Args:
        fish: From `create_outlined_fish`. A second polygon in an outline is the opaque body
            within it. Shapes are compared on that, since a thin tail bends too freely.
        pixels: The (H, W, 3) RGB frame.
        neighbors: Other frames by their offset from it; negative offsets are earlier.

    Returns:
        `fish` with (N, 5, 2) keypoints whose direction is still undecided, and their features.
    """
    gray, *gray_frames = (
        ImagePyramid(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        for image in (pixels, *neighbors.values())
    )
    gray_neighbors = dict(zip(neighbors, gray_frames, strict=True))
    count, size = len(fish), (pixels.shape[1], pixels.shape[0])
    outlines, bodies = ([polygons[index] for polygons in fish.outlines] for index in (0, -1))
    keypoints = np.zeros((count, len(SKELETON), 2))
    features = BodyFeatures(
        taper=np.zeros(count),
        motion=np.zeros(count),
        masks=np.zeros((count, _GRID_LENGTH, _GRID_WIDTH), np.float32),
        crops=np.zeros((count, _GRID_LENGTH, _GRID_WIDTH), np.float32),
        coverage=np.zeros(count),
        is_merged=np.array([is_merged_outline(body) for body in bodies], bool),
        is_cut=np.array(
            [flag_cut(outline[None], np.ones(1), size, 1)[0] for outline in outlines], bool
        ),
        is_touching=find_touching_polygons(outlines, [2.0] * count),
    )
    for row, (outline, body) in enumerate(zip(outlines, bodies, strict=True)):
        whole_midline = fit_midline(outline)
        midline = whole_midline if body is outline else fit_midline(body)
        if np.dot(midline[-1] - midline[0], whole_midline[-1] - whole_midline[0]) < 0:
            midline = midline[::-1]
        features.taper[row] = compute_taper(body, midline)
        midline = resample_polyline(midline[::-1], _GRID_LENGTH)
        whole_midline = resample_polyline(whole_midline[::-1], _GRID_LENGTH)
        keypoints[row] = _locate_keypoints(whole_midline, outline).clip(0, size)
        features.masks[row], features.crops[row] = _straighten_body(body, midline, gray)
        cell_area = (
            compute_polyline_length(midline) ** 2
            / (_GRID_LENGTH - 1)
            * 2
            * _GRID_RADIUS
            / (_GRID_WIDTH - 1)
        )
        features.coverage[row] = (
            features.masks[row].sum() * cell_area / compute_outline_area([body])
        )
        features.motion[row] = estimate_motion_direction(body, midline, gray, gray_neighbors)
    posed = Fish.create(keypoints, outlines=[[outline] for outline in outlines])
    columns = {name: getattr(posed, name) for name in ("keypoints", "visibility", "outlines")}
    return replace(fish, **columns), features


def _locate_keypoints(midline: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Space the keypoints evenly, after moving the midline's ends to the snout and tail fork."""
    midline = resample_polyline(midline, 101)
    contour = resample_polyline(outline, 400, closed=True).astype(np.float32)
    length = compute_polyline_length(midline)
    for from_end in (midline, midline[::-1]):  # views: bend each end toward a nearby tip in place
        end = from_end[0]
        nearby = contour[np.linalg.norm(contour - end, axis=1) < 0.25 * length]
        advance = nearby @ (end - from_end[10]) / (0.1 * length)
        tip = nearby[advance > advance.max() - 0.015 * length].mean(axis=0) if len(nearby) else end
        if np.linalg.norm(tip - end) < _MAX_TIP_SHIFT * length:
            from_end[:20] += np.linspace(1, 0, 20)[:, None] * (tip - end)

    def count_outside_points(from_end: np.ndarray) -> int:
        points = from_end[:_MAX_FORK_PERCENT].tolist()
        distances = (cv2.pointPolygonTest(contour, point, True) for point in points)
        return next((count for count, distance in enumerate(distances) if distance > -1), 0)

    start, stop = count_outside_points(midline), len(midline) - count_outside_points(midline[::-1])
    return resample_polyline(midline[start:stop], len(SKELETON))


def _straighten_body(
    outline: np.ndarray, midline: np.ndarray, gray: ImagePyramid
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the mask and the image on a grid that follows the midline."""
    length, tangents = compute_polyline_length(midline), np.gradient(midline, axis=0)
    normals = get_perpendicular(tangents / np.linalg.norm(tangents, axis=1, keepdims=True))
    offsets = np.linspace(-_GRID_RADIUS, _GRID_RADIUS, _GRID_WIDTH)[:, None] * length
    grid = midline[:, None] + normals[:, None] * offsets

    def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
        return cv2.remap(image, (points - 0.5).astype(np.float32), None, cv2.INTER_LINEAR)

    scale, origin = _RASTER_LENGTH / length, outline.min(axis=0)
    polygon = (outline - origin) * scale
    mask = fill_outline([polygon], *(polygon.max(axis=0).astype(int) + 1)).astype(np.float32)
    image, image_scale = gray.get_level(min(scale / 2, 1))
    return sample_image(mask, (grid - origin) * scale), sample_image(image, grid * image_scale)
