"""Tells images that are unlike a model's training set, by their brightness, color and texture.

Scores are calibrated on the validation set. In other light or water a model can miss fish and
invent others with high scores, so such rows are flagged. The statistics are too coarse to reveal
anything of an image, and too coarse to tell a new species in familiar water.
"""

from collections.abc import Iterable

import cv2
import msgspec
import numpy as np

SAMPLE_FRAME_COUNT = 32  # of the training set
SAMPLE_SIDE = 32  # pixels are sampled on a grid of this side
# How far each feature of `describe_image` may lie outside its training range. They are logarithms,
# and the first three tolerances are two to three times what `ColorJitter` trains on.
TOLERANCES = np.array([0.6, 0.3, 0.3, 0.8, 0.7])


def describe_image(pixels: np.ndarray) -> np.ndarray:
    """Return (5,) logarithms: brightness, red and blue over green, contrast and texture."""
    sample = cv2.resize(pixels, (SAMPLE_SIDE,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
    # The offsets keep the noise of a dark or plain image from dominating a ratio.
    red, green, blue = np.log(np.add(cv2.mean(sample)[:3], 16))
    gray = cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY)
    contrast = cv2.meanStdDev(gray)[1][0, 0]
    texture = cv2.mean(cv2.absdiff(gray[1:], gray[:-1]))[0]
    brightness = (red + green + blue) / 3
    return np.array([brightness, red - green, blue - green, *np.log([contrast + 8, texture + 3])])


class AppearanceRange(msgspec.Struct):
    """The range of `describe_image` over training images. Stored by field name in model.json."""

    low: tuple[float, float, float, float, float]
    high: tuple[float, float, float, float, float]

    @classmethod
    def from_images(cls, images: Iterable[np.ndarray]) -> "AppearanceRange | None":
        """Take (H, W, 3) uint8 RGB images. Returns None if there are none."""
        features = np.round(list(map(describe_image, images)), 2)
        return cls(features.min(0).tolist(), features.max(0).tolist()) if len(features) else None

    def is_unfamiliar(self, pixels: np.ndarray) -> bool:
        features = describe_image(pixels)
        return bool((np.maximum(self.low - features, features - self.high) > TOLERANCES).any())


class AppearanceSettings(msgspec.Struct):
    appearance: AppearanceRange | None = None  # a model of `export` or of mmfish 0.3 has none
