"""The state of one fish, and the mapping between body and image coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The number of midline segments from snout to fork.
_SEGMENT_COUNT = 64
# The wavelength of the body wave, in fork lengths. Chosen empirically.
_WAVELENGTH = 1.1
_U = np.linspace(0, 1, _SEGMENT_COUNT + 1)


@dataclass(frozen=True)
class Swimmer:
    """One fish in one frame. Image points are complex x + iy, as in `mmfish.geometry`."""

    x: float  # the midline centroid, in pixels
    y: float
    heading: float  # degrees, from the fork of the tail to the snout
    length: float  # along the midline, from snout to fork
    bend: float = 0.0  # total body curvature in degrees, clockwise from tail to head
    tail_amplitude: float = 0.0  # tail-beat amplitude in degrees
    phase: float = 0.0  # of the tail beat, in cycles
    girth: float = 1.0  # scales the body perpendicular to its midline
    mirrored: bool = False  # in side view, the right side faces the camera
    appearance_index: int = 0  # index of the colors and the pattern
    haze: float = 0.0  # the fraction of the background color that is blended in
    track_id: int = -1

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The complex midline points from snout to fork, and the unit tangents at them."""
        wave = _U**1.5 * np.sin(2 * np.pi * (_U / _WAVELENGTH - self.phase))
        # The skull is rigid, so a smoothstep puts most of the bend behind it.
        angles = np.radians(self.tail_amplitude * wave - self.bend * _U**2 * (3 - 2 * _U))
        segments = np.exp(0.5j * (angles[1:] + angles[:-1])) * self.length / _SEGMENT_COUNT
        points = np.concatenate([[0], segments.cumsum()])
        rotation = -np.exp(1j * (np.radians(self.heading) - np.angle(points[-1])))
        return (points - points.mean()) * rotation + complex(self.x, self.y), np.exp(
            1j * angles
        ) * rotation

    @property
    def midline(self) -> np.ndarray:
        return self._curve[0]

    @property
    def _lateral_scale(self) -> float:
        return self.length * self.girth * (-1 if self.mirrored else 1)

    def to_image(self, body_points: np.ndarray) -> np.ndarray:
        """Map complex points of the straight body (see `anatomy`) to the image."""
        points, tangents = (np.interp(body_points.real, _U, values) for values in self._curve)
        overhang = (body_points.real - body_points.real.clip(0, 1)) * self.length
        return points + tangents * (overhang + 1j * body_points.imag * self._lateral_scale)

    def to_body(self, image_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Invert `to_image`: return u and v of complex image points on or near the fish."""
        points, tangents = self._curve
        curvatures = np.gradient(np.unwrap(np.angle(tangents)), _U).astype(np.float32)
        curvatures[[0, -1]] = 0  # the midline is extrapolated linearly
        to_local = (tangents.conj() / self.length).astype(np.complex64)
        points, image_points = points.astype(np.complex64), image_points.astype(np.complex64)
        u = ((image_points - points[0]) / (points[-1] - points[0])).real
        # Newton's method finds the foot of the perpendicular on the midline.
        for _ in range(4):
            nearest = (u * _SEGMENT_COUNT).round().clip(0, _SEGMENT_COUNT)
            index = nearest.astype(np.intp)
            offset = (image_points - points[index]) * to_local[index]
            derivative = (1 - curvatures[index] * offset.imag).clip(0.4)
            u = nearest / _SEGMENT_COUNT + offset.real / derivative
        return u, offset.imag * np.float32(self.length / self._lateral_scale)
