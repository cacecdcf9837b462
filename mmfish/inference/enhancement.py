"""Normalizes the color cast, brightness and sharpness of underwater images."""

import cv2
import numpy as np

# All chosen empirically.
MAX_GAIN = 2.0  # per channel: water absorbs most red, and more gain only amplifies its noise
GAMMA_RANGE = 0.5, 2.0
UNSHARP_AMOUNT = 0.6
UNSHARP_SIGMA = 1.5  # pixels


def enhance_image(image: np.ndarray) -> np.ndarray:
    """Apply gray-world balance, the gamma that maps the mean to mid-gray, and an unsharp mask.

    Args:
        image: (H, W, 3) uint8 RGB.

    Returns:
        (H, W, 3) uint8 RGB.
    """
    means = np.array(cv2.mean(image)[:3]).clip(1, 254)
    gains = (means.mean() / means).clip(1 / MAX_GAIN, MAX_GAIN)
    gamma = np.clip(np.log(0.5) / np.log(means.mean() / 255), *GAMMA_RANGE)
    curves = (np.linspace(0, 1, 256)[:, None] * gains).clip(max=1) ** gamma
    balanced = cv2.LUT(image, np.rint(255 * curves).astype(np.uint8)[None])
    blurred = cv2.GaussianBlur(balanced, (0, 0), UNSHARP_SIGMA)
    return cv2.addWeighted(balanced, 1 + UNSHARP_AMOUNT, blurred, -UNSHARP_AMOUNT, 0)
