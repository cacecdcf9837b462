"""The mapping from pixels to millimeters on the plane where the fish lie."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.polylines import compute_polyline_length
from mmfish.morphometry.camera import Camera

MAX_SCALE_ERROR = 0.005  # relative; about the measuring error of a well-resolved outline
MIN_CORNER_NOISE_PX = 0.1  # lower bound on a corner's standard error; chosen empirically
NOISE_SAMPLE_COUNT = 24  # Monte Carlo samples; they estimate a standard error to about 15%
# The largest plausible foreshortening of one side of a board: 1 / cos(48 degrees).
MAX_FORESHORTENING = 1.5
# Radial distortion is reported if its F statistic exceeds this value: 4 standard errors.
MIN_DISTORTION_F = 16


@dataclass(frozen=True)
class Scale:
    homography: np.ndarray  # (3, 3) from undistorted pixels to millimeters
    camera: Camera | None = None
    # Homographies fitted to the same points with added noise; they give the standard error.
    noise_samples: list[np.ndarray] = field(default_factory=list)
    # The fit through the radial distortion that the residuals indicate; it gives the bias.
    distortion_corrected: Scale | None = None

    @classmethod
    def from_mm_per_px(cls, mm_per_px: float, camera: Camera | None = None) -> Scale:
        """Create the scale of a camera that is perpendicular to the plane."""
        if not 0 < mm_per_px < np.inf:
            raise MmfishError(f"mm_per_px must be positive and finite, not {mm_per_px}.")
        return cls(np.diag([mm_per_px, mm_per_px, 1.0]), camera)

    @classmethod
    def from_points(
        cls, pixels: np.ndarray, plane_mm: np.ndarray, camera: Camera | None = None
    ) -> Scale | None:
        """Fit a scale to (N, 2) points in the image and on the plane; None if degenerate."""
        undistorted = camera.undistort(pixels) if camera else pixels
        plane_to_image, _ = cv2.findHomography(plane_mm, undistorted)
        if plane_to_image is None:
            return None
        squared_error = (_compute_residuals(undistorted, plane_mm) ** 2).sum()
        noise = max(MIN_CORNER_NOISE_PX, np.sqrt(squared_error / max(undistorted.size - 8, 1)))
        offsets = np.random.default_rng(0).normal(0, noise, (NOISE_SAMPLE_COUNT, *pixels.shape))
        samples = [cv2.findHomography(points, plane_mm)[0] for points in undistorted + offsets]
        if any(sample is None for sample in samples):
            return None
        # With this sign, points below the horizon have a positive homogeneous coordinate.
        homography = np.linalg.inv(plane_to_image)
        return cls(homography * np.sign(homography[2] @ [*undistorted[0], 1]), camera, samples)

    @classmethod
    def from_board(
        cls, corners: np.ndarray, width_mm: float, height_mm: float, camera: Camera | None = None
    ) -> Scale:
        """Fit a scale to the (4, 2) consecutive corners of a board; the first side is its width."""
        if not (width_mm > 0 and height_mm > 0):
            raise MmfishError(f"The board size must be positive, not {width_mm:g}x{height_mm:g}.")
        plane = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [float(width_mm), float(height_mm)]
        is_convex = cv2.isContourConvex(corners.astype(np.float32))
        scale = cls.from_points(corners, plane, camera) if is_convex else None
        if scale is None:
            raise MmfishError("The four corners must follow one another around the board.")
        sides = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
        observed = np.log(sides[::2].sum() / sides[1::2].sum())
        expected = np.log(width_mm / height_mm)
        if abs(observed - expected) > max(np.log(MAX_FORESHORTENING), abs(observed + expected)):
            raise MmfishError(
                f"The side from the first corner to the second looks like the {height_mm:g} mm "
                f"side, not the {width_mm:g} mm one. Start from the next corner."
            )
        return scale

    def add_distortion_estimate(
        self, pixels: np.ndarray, plane_mm: np.ndarray, image_size: tuple[int, int]
    ) -> Scale:
        """Return this scale with radial distortion of its (N, 2) points counted in its error.

        Paper that is not flat leaves similar residuals, so the distortion is not corrected.
        """
        k1_step = -0.05
        residuals = _compute_residuals(pixels, plane_mm)
        undistorted = Camera.from_radial_distortion(k1_step, image_size).undistort(pixels)
        slope = _compute_residuals(undistorted, plane_mm) - residuals
        step_count = -(residuals @ slope) / (slope @ slope + 1e-12)
        explained = step_count**2 * (slope @ slope)
        unexplained, degrees_of_freedom = residuals @ residuals - explained, len(residuals) - 9
        if (
            degrees_of_freedom < 1
            or explained * degrees_of_freedom < MIN_DISTORTION_F * unexplained
        ):
            return self
        camera = Camera.from_radial_distortion(
            float(np.clip(step_count * k1_step, -0.4, 0.4)), image_size
        )
        return replace(self, distortion_corrected=Scale.from_points(pixels, plane_mm, camera))

    def to_mm(self, pixels: np.ndarray) -> np.ndarray:
        """Map (N, 2) pixels to the plane; NaN where a point is NaN or above the horizon."""
        points = self._undistort_pixels(pixels)
        is_on_plane = points @ self.homography[2, :2] + self.homography[2, 2] > 0
        return np.where(is_on_plane[:, None], _apply_homography(points, self.homography), np.nan)

    def to_pixels(self, plane_mm: np.ndarray) -> np.ndarray:
        """Invert `to_mm` for (N, 2) points."""
        points = _apply_homography(plane_mm, np.linalg.inv(self.homography))
        return self.camera.distort(points) if self.camera else points

    def estimate_relative_error(self, ends: np.ndarray) -> float:
        """Return the relative RMS error of the distance between (2, 2) points in pixels."""
        if not self.noise_samples:
            return 0.0
        points = self._undistort_pixels(ends)
        lengths = [
            compute_polyline_length(_apply_homography(points, sample))
            for sample in self.noise_samples
        ]
        bias = 0.0
        if corrected := self.distortion_corrected:
            bias = compute_polyline_length(corrected.to_mm(ends)) - compute_polyline_length(
                self.to_mm(ends)
            )
        return float(np.hypot(np.std(lengths), bias) / np.mean(lengths))

    def _undistort_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self.camera.undistort(pixels) if self.camera else pixels


def _compute_residuals(pixels: np.ndarray, plane_mm: np.ndarray) -> np.ndarray:
    """Return the (2N,) reprojection residuals of the least-squares homography, in pixels."""
    return (_apply_homography(plane_mm, cv2.findHomography(plane_mm, pixels)[0]) - pixels).ravel()


def _apply_homography(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]
