"""Occlusion augmentation."""

from collections import deque
from typing import Any

import cv2
import numpy as np
from numpy import random

from mmfish.registry import TRANSFORMS

RECENT_CROP_COUNT = 64  # the pool of occluders; chosen empirically


@TRANSFORMS.register_module()
class RandomOcclusion:
    """Pastes an off-center ellipse of a recent crop onto top-down crops, in place.

    This trains the network to select the central fish. Covered keypoints become invisible.

    Args:
        probability: The probability that a crop is occluded.
    """

    def __init__(self, probability: float = 0.4) -> None:
        self.probability = probability
        self._recent_crops: deque[np.ndarray] = deque(maxlen=RECENT_CROP_COUNT)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        crops = results["patches"]
        for pixels, points, visible in zip(
            crops["pixels"], crops["points"], crops["visible"], strict=True
        ):
            self._recent_crops.append(pixels.copy())
            if random.random() < self.probability:
                visible &= ~self._paste_occluder(pixels, points)
        return results

    def _paste_occluder(self, pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Modify `pixels`, and return the (K,) mask of the covered `points`."""
        size, angle = np.array(pixels.shape[1::-1]), random.uniform(0, 2 * np.pi)
        radii, zoom = random.uniform(0.3, 0.5, 2), random.uniform(0.8, 1.5)
        # The ellipse does not cover the center of the crop.
        center = (zoom * radii + random.uniform(0.05, 0.3)) * (np.cos(angle), np.sin(angle))

        def compute_opacity(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            distances = np.hypot((x - center[0]) / radii[0], (y - center[1]) / radii[1]) / zoom
            return (12 * (1 - distances)).clip(0, 1).astype(np.float32)

        matrix = np.c_[zoom * np.eye(2), (center + (1 - zoom) / 2) * size]
        occluder = cv2.warpAffine(
            self._recent_crops[random.randint(len(self._recent_crops))], matrix, size.tolist()
        )
        x, y = ((np.arange(side) + 0.5) / side - 0.5 for side in size)
        opacity = compute_opacity(x, y[:, None])
        pixels[...] = cv2.blendLinear(occluder, pixels, opacity, 1 - opacity)
        return compute_opacity(*points.T) > 0.5
