"""A calibrated pair of cameras."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mmfish.morphometry.camera import Camera


@dataclass(frozen=True)
class StereoRig:
    """A point x in the left camera's coordinates is `rotation @ x + translation` in the right's."""

    left: Camera
    right: Camera
    rotation: np.ndarray  # (3, 3)
    translation: np.ndarray  # (3,) millimeters

    @property
    def baseline_mm(self) -> float:
        return float(np.linalg.norm(self.translation))

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return the (2, N, 2) left and right pixels of (N, 3) points in left camera mm."""
        right_points = points @ self.rotation.T + self.translation
        return np.stack([self.left.project(points), self.right.project(right_points)])
