"""Outlines one fish at a time with SAM, on a crop around it.

SAM stops at the side of its box prompt, and a detector's box often ends at the base of a clear tail
fin. A looser box recovers the fin, but lets the rest of the mask leak. So the body comes from a
tight box, and the tail from the mean of several loose ones. The constants in this module were
chosen empirically.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from mmfish.geometry.line_fit import fit_extent
from mmfish.geometry.midline import fit_directed_extent, fit_midline
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.tracing import trace_logits
from mmfish.zero_shot.networks import Segmenter

# In pixels. SAM 2 is four times faster at the first size, but resolves a clear fin only at the
# second, which it was trained on.
CROP_SIZE, FINE_CROP_SIZE = 512, 1024
_CROP_RATIO = 1.5  # the side of a crop over the length of its fish
_SIDE_INSETS = 0.0, 0.15  # of a detected box's shorter side; a loose box makes a mask leak
# Each of these is in fish lengths.
_PROMPT_MARGIN = 0.01  # around the first outline
_TAIL_PROMPTS = (0.1, 0.12), (0.15, 0.145), (0.2, 0.17)  # distance behind the tail, and half height
_TAIL_BLEND = 0.1, 0.2  # distances from the tail tip at which its mask gives way to the body's
_BODY_POINTS = [6, 20, 34]  # indices along the midline of the point prompts
_MAX_LENGTH_DIFFERENCE = 0.02  # relative, between outlines that agree
_MIN_AGREEING_COUNT = 2
_OPENING_RADIUS = 0.004  # of a crop's side; removes background lines that are attached to a mask


@dataclass(frozen=True)
class Crop:
    """A square of `size` pixels. The other fields are as in `ImagePyramid.extract_crop`."""

    center: complex
    right: complex
    down: complex
    size: int = CROP_SIZE

    @classmethod
    def from_box(cls, box: np.ndarray) -> Crop:
        """Create the upright crop around a (4,) box."""
        step = max(float((box[2:] - box[:2]).max()), 1) / (CROP_SIZE / _CROP_RATIO)
        return cls(complex(*(box[:2] + box[2:]) / 2), step, 1j * step)

    @classmethod
    def from_outline(cls, outline: np.ndarray, size: int = CROP_SIZE) -> Crop:
        """Create the crop in which a fish points right, mirrored so that its back stays up."""
        extent = fit_directed_extent(outline)
        right = complex(*extent.direction) * extent.length / (size / _CROP_RATIO)
        return cls(complex(*extent.center), right, right * (1j if right.real >= 0 else -1j), size)

    def extract_pixels(self, image: ImagePyramid) -> np.ndarray:
        return image.extract_crop(self.center, self.right, self.down, (self.size, self.size))

    def to_image(self, points: np.ndarray) -> np.ndarray:
        x, y = (points - self.size / 2).T
        return to_xy(self.center + x * self.right + y * self.down)

    def to_crop(self, points: np.ndarray) -> np.ndarray:
        offsets = to_complex(points) - self.center
        axes = (offsets / self.right).real, (offsets / self.down).real
        return np.column_stack(axes) + self.size / 2


def segment_box(segmenter: Segmenter, image: ImagePyramid, box: np.ndarray) -> np.ndarray | None:
    """Return the (P, 2) outline of the object in a detected (4,) box; None if there is none."""
    crop, size = Crop.from_box(box), box[2:] - box[:2]
    inward = np.outer([1, -1], np.where(size == size.min(), size / crop.right.real, 0)).ravel()
    prompt = crop.to_crop(box.reshape(2, 2)).ravel()
    prompts = np.array([prompt + inset * inward for inset in _SIDE_INSETS])
    masks = sorted(segmenter(crop.extract_pixels(image), prompts), key=lambda mask: -mask[1])
    outlines = (_trace_mask(logits) for logits, _ in masks)
    return next((crop.to_image(outline) for outline in outlines if outline is not None), None)


def refine_outline(
    segmenter: Segmenter, image: ImagePyramid, outline: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return a (P, 2) outline with its tail fin, and whether several prompts agree on it."""
    crop, length = Crop.from_outline(outline, FINE_CROP_SIZE), FINE_CROP_SIZE / _CROP_RATIO
    points, margin = crop.to_crop(outline), _PROMPT_MARGIN * length
    midline = fit_midline(points)
    (left, top), (right, bottom) = points.min(axis=0) - margin, points.max(axis=0) + margin
    tail_y = midline[0, 1]
    boxes = [[left, top, right, bottom]] + [
        [left - extension, min(top, tail_y - height), right, max(bottom, tail_y + height)]
        for extension, height in np.multiply(_TAIL_PROMPTS, length)
    ]
    masks = segmenter(crop.extract_pixels(image), np.array(boxes), midline[_BODY_POINTS])
    body, *tails = (logits for logits, _ in masks)
    distances = (np.arange(crop.size) - left) / length
    weights = np.interp(distances, _TAIL_BLEND, (1, 0)).astype(np.float32)
    consensus, *candidates = (
        _trace_mask(body + weights * (tail - body)) for tail in (np.mean(tails, axis=0), *tails)
    )
    if consensus is None:
        return outline, False
    lengths = np.array([fit_extent(c).length for c in candidates if c is not None])
    is_agreeing = np.abs(lengths / fit_extent(consensus).length - 1) < _MAX_LENGTH_DIFFERENCE
    return crop.to_image(consensus), bool(is_agreeing.sum() >= _MIN_AGREEING_COUNT)


def _trace_mask(logits: np.ndarray) -> np.ndarray | None:
    """Return the (P, 2) outline of the largest part of a crop's mask; None if it is empty."""
    kernel = np.ones((2 * round(_OPENING_RADIUS * len(logits)) + 1,) * 2, np.uint8)
    return next(iter(trace_logits(cv2.morphologyEx(logits, cv2.MORPH_OPEN, kernel))), None)
