"""Renders a measuring board with a marker, as seen by a tilted camera."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.polylines import resample_polyline
from mmfish.morphometry.camera import HALF_PIXEL, Camera
from mmfish.morphometry.marker import Marker

# Width and height.
BOARD_MM = 560, 400
# The offset of the marker from the top left corner, along both axes.
MARKER_CORNER_MM = 20
# Finer than the default camera resolves.
TEXTURE_PIXELS_PER_MM = 4


@dataclass(frozen=True)
class BoardView:
    """A camera pose and lens. Board coordinates are millimeters from its top left corner."""

    tilt: float = 0.0  # degrees from straight down
    tilt_axis: float = 0.0  # direction of the tilt axis, in degrees
    k1: float = 0.0  # radial distortion coefficient k1
    size: tuple[int, int] = (1600, 1200)
    distance_mm: float = 700.0
    target_mm: tuple[float, float] = (280, 200)  # the board point at the image center

    @property
    def camera(self) -> Camera:
        return Camera.from_radial_distortion(self.k1, self.size)

    @property
    def _board_to_camera(self) -> np.ndarray:
        """The (3, 3) homography from board coordinates to normalized camera coordinates."""
        axis = np.array([np.cos(np.radians(self.tilt_axis)), np.sin(np.radians(self.tilt_axis)), 0])
        rotation = cv2.Rodrigues(axis * np.radians(self.tilt))[0][:, :2]
        return np.column_stack(
            [rotation, np.array([0, 0, self.distance_mm]) - rotation @ self.target_mm]
        )

    def project(self, points_mm: np.ndarray) -> np.ndarray:
        """Project (N, 2) board points to (N, 2) image points."""
        undistorted = cv2.perspectiveTransform(
            points_mm[None], self.camera.matrix @ self._board_to_camera
        )
        return self.camera.distort(undistorted[0] + HALF_PIXEL)

    def render_mask(self, outline_mm: np.ndarray) -> np.ndarray:
        """Return the (H, W) boolean image mask of a (P, 2) polygon on the board."""
        return fill_outline(
            [self.project(resample_polyline(outline_mm, 2000, closed=True))], *self.size
        )

    def render_image(self, marker: Marker) -> np.ndarray:
        """Render the board and `marker` as (H, W, 3) uint8 RGB, with blur and noise."""
        pixels_per_mm, (width, height) = TEXTURE_PIXELS_PER_MM, self.size
        texture = np.full((BOARD_MM[1] * pixels_per_mm, BOARD_MM[0] * pixels_per_mm), 230, np.uint8)
        marker_image, corner = marker.render_image(pixels_per_mm), MARKER_CORNER_MM * pixels_per_mm
        texture[corner:, corner:][: len(marker_image), : marker_image.shape[1]] = (
            25 + marker_image * 0.8
        )
        to_texture = np.array(
            [[pixels_per_mm, 0, -HALF_PIXEL], [0, pixels_per_mm, -HALF_PIXEL], [0, 0, 1]]
        )
        # remap needs the source position of each output pixel, so undistort the pixel grid.
        grid = np.indices((width, height), np.float32).T.reshape(-1, 1, 2)
        rays = cv2.undistortPoints(grid, self.camera.matrix, self.camera.distortion)
        texture_points = cv2.perspectiveTransform(
            rays, to_texture @ np.linalg.inv(self._board_to_camera)
        )
        blurred = cv2.GaussianBlur(texture, (0, 0), 1.2)
        gray = cv2.remap(blurred, texture_points.reshape(height, width, 2), None, cv2.INTER_LINEAR)
        noisy = cv2.add(gray, np.random.default_rng(0).integers(0, 8, gray.shape, np.uint8))
        return cv2.cvtColor(noisy, cv2.COLOR_GRAY2RGB)
