"""Camera intrinsics and lens distortion, in OpenCV's pinhole and fisheye models."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from mmfish.io.media.images import orient_points, unorient_points

# OpenCV puts the center of the first pixel at (0, 0); mmfish puts it at (0.5, 0.5).
HALF_PIXEL = 0.5
# Indices of the distortion coefficients that form (x, y) vectors: (p2, p1), (s1, s3), (s2, s4).
_VECTOR_COEFFICIENTS = ([3, 2], [8, 10], [9, 11])
# OpenCV's default of 5 iterations leaves errors of whole pixels at the edge of a wide lens.
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-8)


@dataclass(frozen=True)
class Camera:
    matrix: np.ndarray  # (3, 3), in OpenCV's pixel convention
    distortion: np.ndarray  # k1, k2, p1, p2, k3 and so on
    size: tuple[int, int] | None  # width and height of its images as displayed; None if unknown
    orientation: int | None = None  # EXIF orientation of those images; None if unknown
    is_fisheye: bool = False  # then `distortion` is k1 to k4 of the equidistant model

    @classmethod
    def from_radial_distortion(cls, k1: float, size: tuple[int, int]) -> Camera:
        """Create a centered camera whose focal length is the longer side of `size`.

        A negative `k1` is barrel distortion.
        """
        focal_length = max(size)
        matrix = np.diag([focal_length, focal_length, 1.0])
        matrix[:2, 2] = np.divide(size, 2)
        return cls(matrix, np.array([k1, 0, 0, 0, 0], float), size)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (N, 3) rays through (N, 2) pixels, in camera coordinates with z = 1."""
        # The matrix is applied here, because OpenCV ignores the skew of a DLT calibration.
        points, identity = self._remove_matrix(pixels)[:, None], np.eye(3)
        if len(points) and self.is_fisheye:
            points = cv2.fisheye.undistortPoints(points, identity, self.distortion)
        elif len(points):
            points = cv2.undistortImagePoints(
                points, identity, self.distortion, None, _UNDISTORT_CRITERIA
            )
        return np.c_[points.reshape(-1, 2), np.ones(len(points))]

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return the (N, 2) pixels of (N, 3) points in camera coordinates."""
        if not len(points):
            return np.empty((0, 2))
        model, origin = cv2.fisheye if self.is_fisheye else cv2, np.zeros(3)
        points = np.ascontiguousarray(points, float)[:, None]
        distorted, _ = model.projectPoints(points, origin, origin, np.eye(3), self.distortion)
        return self._apply_matrix(distorted.reshape(-1, 2))

    def undistort(self, pixels: np.ndarray) -> np.ndarray:
        """Return (N, 2) pixel coordinates with the lens distortion removed."""
        return self._apply_matrix(self.unproject(pixels)[:, :2])

    def distort(self, undistorted: np.ndarray) -> np.ndarray:
        """Invert `undistort` for (N, 2) points."""
        return self.project(np.c_[self._remove_matrix(undistorted), np.ones(len(undistorted))])

    def _apply_matrix(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix[:2, :2].T + self.matrix[:2, 2] + HALF_PIXEL

    def _remove_matrix(self, pixels: np.ndarray) -> np.ndarray:
        offsets = np.reshape(pixels, (-1, 2)) - HALF_PIXEL - self.matrix[:2, 2]
        return offsets @ np.linalg.inv(self.matrix[:2, :2]).T

    def reorient(self, source: int, target: int, target_size: tuple[int, int]) -> Camera:
        """Convert the intrinsics from images of EXIF orientation `source` to `target`.

        `target_size` is the displayed width and height under `target`. The sensor tilt terms of
        OpenCV's 14-coefficient model are left as they are.
        """
        points = self.matrix[:2, 2] + HALF_PIXEL + np.array([[0, 0], [1, 0], [0, 1]])
        points = reorient_points(points, source, target, target_size)
        rotation = np.rint(points[1:] - points[0]).T
        matrix = np.diag([*np.abs(rotation) @ self.matrix.diagonal()[:2], 1.0])
        matrix[:2, 2] = points[0] - HALF_PIXEL
        distortion = self.distortion.copy()
        for indices in _VECTOR_COEFFICIENTS:
            if max(indices) < len(distortion) and not self.is_fisheye:
                distortion[indices] = rotation @ distortion[indices]
        size = self.size and reorient_size(self.size, source, target)
        return replace(self, matrix=matrix, distortion=distortion, size=size, orientation=target)


def reorient_size(size: tuple[int, int], source: int, target: int) -> tuple[int, int]:
    """Convert a displayed width and height from EXIF orientation `source` to `target`."""
    is_transposed = (source > 4) != (target > 4)  # orientations 5 to 8 swap rows and columns
    return (size[1], size[0]) if is_transposed else size


def reorient_points(
    points: np.ndarray, source: int, target: int, target_size: tuple[int, int]
) -> np.ndarray:
    """Convert (N, 2) displayed positions on one sensor from EXIF orientation `source` to `target`.

    `target_size` is the displayed width and height under `target`.
    """
    stored_points = unorient_points(points, source, reorient_size(target_size, target, source))
    return orient_points(stored_points, target, reorient_size(target_size, target, 1))
