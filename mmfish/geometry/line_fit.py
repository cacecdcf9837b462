"""Length and width as the extents of an outline along a fitted axis and perpendicular to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from mmfish.geometry.polylines import resample_polyline

AxisMethod = Literal["line", "paper-line", "min-rectangle", "rectangle"]


@dataclass(frozen=True)
class Extent:
    """The smallest rectangle around some points that has a side along `direction`."""

    center: np.ndarray  # (2,)
    direction: np.ndarray  # (2,) unit vector
    length: float
    width: float

    @classmethod
    def from_points(cls, points: np.ndarray, direction: np.ndarray) -> Extent:
        """Compute the extent of (P, 2) points along a (2,) unit vector."""
        basis = np.stack([direction, get_perpendicular(direction)])
        local = points @ basis.T
        low, high = local.min(axis=0), local.max(axis=0)
        length, width = high - low
        return cls((low + high) / 2 @ basis, direction, float(length), float(width))

    def orient_towards(self, forward: np.ndarray) -> Extent:
        """Return the same rectangle, with the direction that is closer to (2,) `forward`."""
        return self if self.direction @ forward >= 0 else replace(self, direction=-self.direction)

    @property
    def ends(self) -> np.ndarray:
        """(2, 2) the midpoints of the rear and the front side."""
        return self.center + np.outer([-0.5, 0.5], self.direction * self.length)

    @property
    def corners(self) -> np.ndarray:
        """(4, 2) consecutive corners."""
        side = get_perpendicular(self.direction) * self.width / 2
        return np.vstack([self.ends - side, self.ends[::-1] + side])


def get_perpendicular(direction: np.ndarray) -> np.ndarray:
    """Rotate (..., 2) vectors by 90 degrees, clockwise on screen."""
    return direction[..., ::-1] * [-1, 1]


def fit_extent(outline: np.ndarray, method: AxisMethod = "line") -> Extent:
    """Fit the extent of a (P, 2) outline. Its direction may point to either end of the fish."""
    angle = AXIS_ANGLES[method](outline - outline.mean(axis=0))
    return Extent.from_points(outline, np.array([np.cos(angle), np.sin(angle)]))


def _fit_total_least_squares_angle(outline: np.ndarray) -> float:
    # Fitted to the area, so that neither a ragged fin nor the vertex spacing biases the axis.
    moments = cv2.moments(outline.astype(np.float32))
    return float(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)


def _fit_least_squares_angle(outline: np.ndarray) -> float:
    """Fit y = kx + b to the contour, as Yu et al. do. It is biased towards the x axis."""
    covariance = np.cov(resample_polyline(outline, 1024, closed=True).T)
    return float(np.arctan2(covariance[0, 1], covariance[0, 0]))


def _fit_min_rectangle_angle(outline: np.ndarray) -> float:
    _, (first, second), degrees = cv2.minAreaRect(outline.astype(np.float32))
    return float(np.radians(degrees if first >= second else degrees + 90))


AXIS_ANGLES: dict[AxisMethod, Callable[[np.ndarray], float]] = {
    "line": _fit_total_least_squares_angle,
    "paper-line": _fit_least_squares_angle,
    "min-rectangle": _fit_min_rectangle_angle,
    "rectangle": lambda outline: 0.0,
}
