"""Crop geometry for networks that process one fish at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.affine_crops import AffineCrops
from mmfish.geometry.sampling import ImagePyramid
from mmfish.shape.transforms import SimilarityTransform

CROP_KINDS = ("level", "upright", "fixed", "whole")
# Crop sides are multiples of the backbones' largest stride.
SIDE_MULTIPLE = 32
# Pads a pre-cropped image, since keypoints at the border are localized less accurately. Chosen
# empirically.
FULL_IMAGE_ZOOM = 1.1


def build_aligned_crops(
    transforms: SimilarityTransform, window: tuple[float, float]
) -> AffineCrops:
    """Return crops of `window` (length, width in body units): head right, reflection undone."""
    y_axes = transforms.axes * np.where(transforms.mirrored, -1j, 1j)
    return AffineCrops(transforms.centers, transforms.axes * window[0], y_axes * window[1])


def extract_aligned_crops(
    image: ImagePyramid,
    transforms: SimilarityTransform,
    window: tuple[float, float],
    size: tuple[int, int],
) -> np.ndarray:
    """Return the (N, height, width, 3) pixels of `build_aligned_crops`, at `size`."""
    return build_aligned_crops(transforms, window).extract_pixels(image, size)


def build_full_image_crop(width: int, height: int, zoom: float = FULL_IMAGE_ZOOM) -> AffineCrops:
    """Return one crop that covers the image, enlarged about its center by `zoom`."""
    sides = zoom * np.array([[width], [1j * height]])
    return AffineCrops(np.array([complex(width, height) / 2]), *sides)


@dataclass(frozen=True)
class CropSettings:
    """The crop settings of a top-down model. The field names are stored in checkpoints.

    Kind "level" is aligned with each fish's rotated box, "upright" is the square around that box,
    "fixed" is a square of one size for all fish, and "whole" is the entire image.
    """

    kind: str
    size: tuple[int, int]  # width and height of the network input
    window: tuple[float, float]  # relative to the fish size; image pixels if "fixed" or "whole"

    @classmethod
    def from_windows(
        cls, windows: dict[str, tuple[float, float]], kind: str, size: int | tuple[int, int]
    ) -> CropSettings:
        """Select `windows[kind]`. An integer `size` gives about `size`**2 pixels in its aspect."""
        if kind not in CROP_KINDS:
            raise MmfishError(f"crop must be one of {', '.join(CROP_KINDS)}, not {kind!r}.")
        window = windows[kind]
        if isinstance(size, int):
            aspect = 1 if kind == "upright" else window[0] / window[1]
            height = _round_side(size / math.sqrt(aspect))
            size = _round_side(size**2 / height), height
        return cls(kind, (size[0], size[1]), window)

    def build_crops(
        self, transforms: SimilarityTransform, x_axis: np.ndarray | complex = 1
    ) -> AffineCrops:
        """Return a crop per fish. `x_axis` is the complex horizontal, rotated in training."""
        if self.kind == "level":
            return build_aligned_crops(transforms, self.window)
        sides = np.full(len(transforms.axes), self.window[0])
        if self.kind == "upright":
            projections = np.abs([(transforms.axes / x_axis).real, (transforms.axes / x_axis).imag])
            sides = (self.window[0] * projections + self.window[1] / 2 * projections[::-1]).max(
                axis=0
            )
        return build_aligned_crops(transforms._replace(axes=sides * x_axis + 0j), (1, 1))


def _round_side(pixels: float) -> int:
    return max(round(pixels / SIDE_MULTIPLE), 2) * SIDE_MULTIPLE
