"""Separates a fish from a plain background, and blends it into another image."""

from typing import NamedTuple

import cv2
import numpy as np

# All chosen empirically.
RING_WIDTH = 3  # pixels at the border of a window, which give the background's color
MIN_CONTRAST_RATIO = 4  # of a fish's color distance from the background, over that of the ring
OPAQUE_FRACTION = 0.3  # of that distance, above the ring's, at which a pixel is opaque


class Cutout(NamedTuple):
    offsets: np.ndarray  # (H, W, 3) float32 colors relative to the fish's background
    opacity: np.ndarray  # (H, W, 1)

    def blend_into(self, target: np.ndarray) -> None:
        """Draw the fish on the (H, W, 3) uint8 `target`, relative to its median color."""
        colors = self.offsets + np.median(target[::4, ::4], axis=(0, 1))
        target[...] = (target + self.opacity * (colors - target)).clip(0, 255)


def extract_cutout(window: np.ndarray) -> Cutout | None:
    """Return the fish in an (H, W, 3) `window`, or None unless it stands out from the border."""
    pixels = window.astype(np.float32)
    is_ring = np.ones(pixels.shape[:2], bool)
    is_ring[RING_WIDTH:-RING_WIDTH, RING_WIDTH:-RING_WIDTH] = False
    offsets = pixels - pixels[is_ring].mean(axis=0)
    distances = cv2.blur(np.abs(offsets).sum(axis=2), (3, 3))
    noise, contrast = distances[is_ring].mean() + 1, np.quantile(distances[~is_ring], 0.9)
    if contrast <= MIN_CONTRAST_RATIO * noise:
        return None
    opacity = ((distances - 1.5 * noise) / (OPAQUE_FRACTION * contrast)).clip(0, 1)
    return Cutout(offsets, cv2.blur(opacity * ~is_ring, (3, 3))[..., None])
