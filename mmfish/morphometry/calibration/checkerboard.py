"""Detects a plain checkerboard."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.morphometry.camera import HALF_PIXEL
from mmfish.morphometry.marker import Correspondences

_MAX_DETECTION_SIDE = 1280  # pixels; bounds the time of a detection. Corners are refined in full.
# Half the side of the refinement window, in squares. It must exclude the neighboring corners.
_WINDOW_FRACTION = 0.3


@dataclass(frozen=True)
class Checkerboard:
    """A checkerboard without codes, which must be completely visible.

    Args:
        corners: The number of inner corners along each side: one fewer than the squares.
        size_mm: The side of a square.
    """

    corners: tuple[int, int]
    size_mm: float

    def __post_init__(self) -> None:
        if len(self.corners) != 2 or not 3 <= min(self.corners) <= max(self.corners) <= 100:
            raise MmfishError(
                f"A checkerboard has 3 to 100 inner corners along each side, not {self.corners}."
            )
        if not 0 < self.size_mm < np.inf:
            raise MmfishError(f"The square size must be positive and finite, not {self.size_mm}.")

    def detect_corners(self, rgb: np.ndarray) -> Correspondences | None:
        """Detect the board in an (H, W, 3) image. Its orientation is one of `list_symmetries`."""
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        scale = min(_MAX_DETECTION_SIDE / max(gray.shape), 1)
        reduced = cv2.resize(gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE
        is_found, corners = cv2.findChessboardCorners(
            reduced, self.corners, flags=flags | cv2.CALIB_CB_FAST_CHECK
        )
        if not is_found:  # the sector-based detector is slower, and tolerates blur
            is_found, corners = cv2.findChessboardCornersSB(reduced, self.corners)
        if not is_found:
            return None
        grid = (corners.reshape(*self.corners[::-1], 2) + HALF_PIXEL) / scale - HALF_PIXEL
        if np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0:
            grid = grid[::-1]  # the board is seen from its front
        spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
        window = max(int(_WINDOW_FRACTION * spacing), 2)
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.001)
        corners = np.ascontiguousarray(grid.reshape(-1, 1, 2), np.float32)
        corners = cv2.cornerSubPix(gray, corners, (window, window), (-1, -1), criteria)
        plane = np.indices(self.corners).T.reshape(-1, 2) * float(self.size_mm)
        return corners.reshape(-1, 2).astype(float) + HALF_PIXEL, plane

    def list_symmetries(self) -> list[np.ndarray]:
        """Return the corner order under each rotation that maps the board onto itself."""
        indices = np.arange(np.prod(self.corners)).reshape(self.corners[::-1])
        rotations = (np.rot90(indices, count) for count in range(4))
        return [rotated.ravel() for rotated in rotations if rotated.shape == indices.shape]
