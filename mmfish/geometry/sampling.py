"""Image resampling, used by both training and inference so that their inputs are identical."""

from __future__ import annotations

import math

import cv2
import numpy as np

_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class ImagePyramid:
    """A lazy image pyramid with factor 2. Sampling from the matching level avoids aliasing."""

    def __init__(self, image: np.ndarray) -> None:
        self._levels = {0: image}
        self.size = image.shape[1], image.shape[0]

    def get_level(self, scale: float) -> tuple[np.ndarray, float]:
        """Return the coarsest level with about the resolution of `scale`, and its scale."""
        target_depth = max(math.floor(0.25 - math.log2(scale)), min(self._levels))
        depth = min(target_depth, max(self._levels))
        while depth < target_depth and min(self._levels[depth].shape[:2]) > 1:
            self._levels[depth + 1] = cv2.resize(self._levels[depth], None, fx=0.5, fy=0.5)
            depth += 1
        return self._levels[depth], 0.5**depth

    def drop_finer_than(self, scale: float) -> None:
        """Free the levels that are finer than `scale` needs."""
        _, level_scale = self.get_level(scale)
        self._levels = {
            depth: image for depth, image in self._levels.items() if 0.5**depth <= level_scale
        }

    def copy_window(self, center: complex, radius: float) -> tuple[ImagePyramid, complex]:
        """Return a copy of the square around `center`, within the image, and its origin."""
        depth = min(self._levels)
        left, top, right, bottom = (
            max(int((value + sign * radius) / 2**depth), 0)
            for sign in (-1, 1)
            for value in (center.real, center.imag)
        )
        window = ImagePyramid(self._levels[depth][top:bottom, left:right].copy())
        window._levels = {depth: window._levels[0]}
        window.size = window.size[0] * 2**depth, window.size[1] * 2**depth
        return window, complex(left, top) * 2**depth

    @property
    def nbytes(self) -> int:
        return sum(image.nbytes for image in self._levels.values())

    def resize(self, scale: float) -> np.ndarray:
        """Return the image with coordinates multiplied by `scale`; at least one pixel."""
        image, level_scale = self.get_level(scale)
        if level_scale == scale or min(image.shape[:2]) * scale / level_scale < 1:
            return image
        return cv2.resize(image, None, fx=scale / level_scale, fy=scale / level_scale)

    def resize_window(
        self, scale: float, origin: tuple[int, int], size: tuple[int, int]
    ) -> np.ndarray:
        """Compute only the window of `resize(scale)` at `origin`, of `size` (width, height)."""
        image, level_scale = self.get_level(scale)
        step = level_scale / scale
        x, y = ((offset + 0.5) * step - 0.5 for offset in origin)
        matrix = np.array([[step, 0, x], [0, step, y]])
        return cv2.warpAffine(image, matrix, size, flags=_WARP, borderMode=cv2.BORDER_REPLICATE)

    def extract_crop(
        self,
        center: complex,
        right: complex,
        down: complex,
        size: tuple[int, int],
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Extract an affine crop with bilinear interpolation.

        Args:
            center: The complex image point at the center of the crop.
            right: The complex image displacement of one crop pixel along x.
            down: The same along y.
            size: The width and height of the crop.
            out: A contiguous array of the crop's shape and type, which receives it.
        """
        image, level_scale = self.get_level(1 / max(min(abs(right), abs(down)), 1e-6))
        right, down = right * level_scale, down * level_scale
        # OpenCV puts pixel centers at integer coordinates.
        origin = (
            center * level_scale
            - right * (size[0] - 1) / 2
            - down * (size[1] - 1) / 2
            - (0.5 + 0.5j)
        )
        matrix = np.array(
            [[right.real, down.real, origin.real], [right.imag, down.imag, origin.imag]]
        )
        return cv2.warpAffine(image, matrix, size, out, flags=_WARP)


def sample_image(
    image: np.ndarray, points: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Return the values of an (H, W) or (H, W, C) image at (N, ...) complex `points`.

    Pixel centers are at integers, as in OpenCV. The border of the image repeats.
    """
    coordinates = np.ascontiguousarray(points, np.complex64).view(np.float32)
    coordinates = coordinates.reshape(len(points), -1, 2)
    samples = cv2.remap(image, coordinates, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return samples.reshape(*points.shape, *image.shape[2:])
