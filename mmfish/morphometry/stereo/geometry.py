"""Epipolar coordinates and triangulation.

A ray has the coordinates (u, v): v is the angle of its epipolar plane about the baseline, and u its
angle within that plane, both times the focal length so that they are about pixels. A point has the
same v in both views, and a larger u in the left one. Unlike a planar rectification, this stays
bounded for converging cameras and fisheye lenses. A `side` is 0 for left and 1 for right.
"""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import HALF_PIXEL, Camera

_TABLE_CELLS = 400  # along the longer image side; the interpolation error is under 0.05 px
_BORDER_POINT_COUNT = 50  # along each image side
_OUTSIDE = -1e4  # a pixel coordinate outside every image


class EpipolarGeometry:
    """The geometry of `rig` for left and right images of `sizes`."""

    def __init__(self, rig: StereoRig, sizes: list[tuple[int, int]]) -> None:
        self.rig, self.sizes = rig, sizes
        self.focal_length = float(rig.left.matrix[0, 0] + rig.right.matrix[0, 0]) / 2
        self._cameras = rig.left, rig.right
        x_axis = -rig.rotation.T @ rig.translation / rig.baseline_mm
        y_axis = np.cross(np.array([0, 0, 1]) + rig.rotation[2], x_axis)
        y_axis /= np.linalg.norm(y_axis)
        left_rotation = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
        self._rotations = left_rotation, left_rotation @ rig.rotation.T  # camera to rig axes
        self._table_step = max(map(max, sizes)) / _TABLE_CELLS

    @classmethod
    def from_rectified_size(cls, size: tuple[int, int]) -> EpipolarGeometry:
        """Create a nominal geometry whose epipolar lines are the image rows. It has no scale."""
        camera = Camera.from_radial_distortion(0, size)
        return cls(StereoRig(camera, camera, np.eye(3), np.array([-1.0, 0, 0])), [size, size])

    def to_epipolar(self, side: int, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) pixels to (..., 2) epipolar coordinates."""
        x, y, z = self._rotations[side] @ self._cameras[side].unproject(pixels).T
        angles = np.column_stack([np.arctan2(x, np.hypot(y, z)), np.arctan2(y, z)])
        return self.focal_length * angles.reshape(pixels.shape)

    def to_pixels(self, side: int, coordinates: np.ndarray) -> np.ndarray:
        """Invert `to_epipolar`."""
        rays = self._compute_rays(side, coordinates)
        return self._cameras[side].project(rays).reshape(coordinates.shape)

    def triangulate(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return (..., 3) left camera mm of (..., 2) coordinates; NaN where the rays diverge."""
        left_slope, right_slope = (
            np.tan(view[..., 0] / self.focal_length) for view in (left, right)
        )
        angle = (left[..., 1] + right[..., 1]) / (2 * self.focal_length)
        parallax = left_slope - right_slope
        distance = self.rig.baseline_mm / np.where(parallax > 0, parallax, np.nan)
        parts = distance * left_slope, distance * np.sin(angle), distance * np.cos(angle)
        return np.stack(parts, axis=-1) @ self._rotations[0]

    def compute_ranges_and_angles(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Locate fish, given as (..., 2, 3) end points, relative to the middle of the baseline.

        Returns:
            The distances in mm, and the body angles: 0 degrees side-on and 90 head-on.
        """
        sight_lines = ends.mean(axis=-2) - self._rotations[0][0] * self.rig.baseline_mm / 2
        axes = ends[..., 1, :] - ends[..., 0, :]
        across = np.linalg.norm(np.cross(sight_lines, axes), axis=-1)
        angles = np.degrees(np.arctan2(np.abs((sight_lines * axes).sum(axis=-1)), across))
        return np.linalg.norm(sight_lines, axis=-1), angles

    def get_bounds(self, side: int) -> np.ndarray:
        """Return the (2, 2) lowest and highest epipolar coordinates of a view."""
        return self._tables[side][0]

    def look_up_pixels(self, side: int, coordinates: np.ndarray) -> np.ndarray:
        """A fast `to_pixels` for an (H, W, 2) grid."""
        bounds, table = self._tables[side]
        to_cells = np.c_[np.eye(2), -bounds[0]] / self._table_step
        cells = cv2.transform(coordinates.astype(np.float32, copy=False), to_cells)
        return cv2.remap(table, cells, None, cv2.INTER_LINEAR, borderValue=(_OUTSIDE, _OUTSIDE))

    @cached_property
    def _tables(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._build_table(side) for side in (0, 1)]

    def _build_table(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        step, camera = self._table_step, self._cameras[side]
        axes = (np.linspace(0, length, _BORDER_POINT_COUNT) for length in self.sizes[side])
        pixels = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        rays = camera.unproject(pixels)
        is_valid = np.abs(camera.project(rays) - pixels).max(axis=1) < 1  # the lens model inverts
        coordinates = self.to_epipolar(side, pixels[is_valid])
        bounds = np.array([coordinates.min(axis=0) - 2 * step, coordinates.max(axis=0) + 2 * step])
        grid = np.stack(np.meshgrid(*(np.arange(a, b, step) for a, b in bounds.T)), axis=-1)
        table, grid_rays = self.to_pixels(side, grid), self._compute_rays(side, grid)
        # A distortion polynomial folds rays from far outside the field of view into the image.
        min_cosine = 0.95 / np.linalg.norm(rays[is_valid], axis=1).max()
        table[grid_rays[:, 2].reshape(grid.shape[:2]) < min_cosine] = _OUTSIDE
        return bounds, table.astype(np.float32)

    def _compute_rays(self, side: int, coordinates: np.ndarray) -> np.ndarray:
        u, v = coordinates.reshape(-1, 2).T / self.focal_length
        rays = np.column_stack([np.sin(u), np.cos(u) * np.sin(v), np.cos(u) * np.cos(v)])
        return rays @ self._rotations[side]


class EpipolarImage:
    """One view's (H, W, 3) pixels, sampled at epipolar coordinates."""

    def __init__(self, geometry: EpipolarGeometry, side: int, pixels: np.ndarray) -> None:
        self.geometry, self.side, self._pyramid = geometry, side, [pixels]

    def sample_grid(self, coordinates: np.ndarray, spacing: float) -> np.ndarray:
        """Return (H, W, 3) float32 colors at (H, W, 2) `coordinates`, `spacing` pixels apart."""
        level = int(np.log2(max(spacing, 1)))
        while len(self._pyramid) <= level:
            self._pyramid.append(cv2.pyrDown(self._pyramid[-1]))
        pixels = (self.geometry.look_up_pixels(self.side, coordinates) - HALF_PIXEL) / 2**level
        colors = cv2.remap(
            self._pyramid[level], pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        return colors.astype(np.float32)

    def sample_rows(self, coordinates: np.ndarray, spacings: np.ndarray) -> np.ndarray:
        """Like `sample_grid`, for (N, P, 2) `coordinates` with (N,) `spacings`."""
        colors = np.empty((*coordinates.shape[:2], 3), np.float32)
        levels = np.log2(np.maximum(spacings, 1)).astype(int)
        for level in set(levels.tolist()):
            colors[levels == level] = self.sample_grid(coordinates[levels == level], 2**level)
        return colors
