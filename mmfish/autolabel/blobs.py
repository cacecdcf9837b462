"""Image differences, and the connected components of a foreground mask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mmfish.geometry.distance_transform import compute_distance_transform

MIN_BLOB_AREA = 12  # square pixels; smaller components are noise (chosen empirically)
_WINDOW_MARGIN = 4  # pixels around a blob's bounding box, so that its mask can be dilated


@dataclass
class Blob:
    """A connected component, as a mask over a window of the frame."""

    window: tuple[slice, slice]
    mask: np.ndarray

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @cached_property
    def radius(self) -> float:
        """Half the maximum thickness."""
        return float(compute_distance_transform(~np.pad(self.mask, 1)).max())

    @property
    def elongation(self) -> float:
        """Approximately length over thickness, also for a bent blob; 0.8 for a disc."""
        return self.area / (2 * self.radius) ** 2

    @property
    def origin(self) -> np.ndarray:
        """The (x, y) of the window's top left corner."""
        return np.array([self.window[1].start, self.window[0].start])

    def select_pixels(self, image: np.ndarray) -> np.ndarray:
        """Return the values of a frame-sized `image` inside the blob."""
        return image[self.window][self.mask]


def find_blobs(mask: np.ndarray, min_area: float = MIN_BLOB_AREA) -> Iterator[Blob]:
    """Yield the components of an (H, W) mask. Holes are filled: a flank may match the water."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        x, y, width, height = cv2.boundingRect(contour)
        if width * height < min_area:
            continue
        left, top = max(x - _WINDOW_MARGIN, 0), max(y - _WINDOW_MARGIN, 0)
        window = np.s_[top : y + height + _WINDOW_MARGIN, left : x + width + _WINDOW_MARGIN]
        filled = np.zeros(mask[window].shape, np.uint8)
        cv2.drawContours(filled, [contour], 0, 1, cv2.FILLED, offset=(-left, -top))
        # 4-connectivity, because one outline cannot enclose parts that meet only at a corner.
        count, component_ids = cv2.connectedComponents(filled, connectivity=4)
        areas = np.bincount(component_ids.ravel())
        for component_id in range(1, count):
            if areas[component_id] >= min_area:
                yield Blob(window, component_ids == component_id)


def compute_difference(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the (H, W) uint8 maximum over the channels of the absolute difference."""
    red, green, blue = cv2.split(cv2.absdiff(image, other))
    return cv2.max(cv2.max(red, green), blue)


def match_exposure(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scale each channel to `reference`, which removes flicker and automatic gain."""
    step = max(len(image) // 48, 1)
    ratios = (reference[::step, ::step] + 1.0) / (image[::step, ::step] + 1.0)
    return cv2.transform(image, np.diag(np.median(ratios, axis=(0, 1))))


def dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Dilate a boolean mask by `radius` pixels, with a square kernel."""
    side = 2 * round(radius) + 1
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)
