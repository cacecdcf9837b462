"""Photometric augmentation."""

from typing import Any

import cv2
import numpy as np
from numpy import random

from mmfish.registry import TRANSFORMS


@TRANSFORMS.register_module()
class ColorJitter:
    """Randomizes gain, color cast, saturation and haze of the crop and each patch, in place.

    Args:
        strength: A factor on the range of every change.
    """

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        images = [results["img"]] if "img" in results else []
        images += list(results["patches"]["pixels"]) if "patches" in results else []
        samples = self.strength * random.uniform(-1, 1, (len(images), 6, 1))
        saturations = 1 + 0.4 * samples[:, :1]
        gains = np.exp(0.3 * samples[:, 1:2] + 0.1 * samples[:, 2:5])
        matrices = gains * (saturations * np.eye(3) + (1 - saturations) / 3)
        offsets = np.broadcast_to(20 * samples[:, 5:], gains.shape)
        for image, matrix in zip(images, np.concatenate([matrices, offsets], axis=2), strict=True):
            image[...] = cv2.transform(image, matrix)
        return results
