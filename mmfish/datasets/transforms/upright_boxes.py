"""Training crops for the detector of upright boxes."""

import math
from typing import Any

import numpy as np
from numpy import random

from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.upright import compute_box_lengths
from mmfish.inference.upright_box_predictor import (
    LEVEL_RATIO,
    MAX_LEVEL_LENGTH,
    count_pyramid_levels,
)
from mmfish.registry import TRANSFORMS
from mmfish.shape.box_stats import TRAINING_DETAIL, BoxDatasetStats

# All chosen empirically.
MIN_VISIBLE_FRACTION = 0.5  # of a box's area; a fish that the crop cuts more is ignored
LENGTH_LIMITS = 6, 100  # in first-stage pixels; a shorter fish is ignored, a longer is background
WIDE_ZOOM = 2.5  # either way, so that the model covers a sixfold range whatever the labels have
WIDE_ZOOM_PROBABILITY = 0.15
COARSE_BACKGROUND_PROBABILITY = 0.2  # that a crop which is not on a fish is of a coarser level
PART_PROBABILITY = 0.15  # that a crop on a large fish shows a part of it, at too fine a level
BACKGROUND_CANDIDATE_COUNT = 3  # positions, of which a background crop takes the most textured
MAX_CENTER_OFFSET = 0.3  # of the chosen fish from the center, over the crop's side


@TRANSFORMS.register_module()
class RandomUprightCrop:
    """A square crop of one pyramid level, at `TRAINING_DETAIL` times that level's resolution.

    It is placed on a fish, drawn by "fish_weights". If those are all 0, it is placed on texture,
    where false detections arise.

    Args:
        size: The side in first-stage pixels.
        zoom: The usual limit of the scale factor, either way.
        stretch: The limit of the factor on the aspect ratio, either way.
        degrees: The limit of the rotation, which is small since it makes the boxes inexact.
    """

    def __init__(
        self,
        size: int = 128,
        zoom: float = 1.4,
        stretch: float = 1.2,
        degrees: float = 8,
    ) -> None:
        self.side = size * TRAINING_DETAIL
        self.zoom, self.stretch, self.degrees = zoom, stretch, degrees

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        example: TrainingFrame = results["example"]
        center, step = self._sample_window(example, results["prior"], results["fish_weights"])
        right, down = self._sample_axes(step, results["prior"])
        image = example.image.extract_crop(center, right, down, (self.side, self.side))

        to_crop = np.linalg.inv(to_xy(np.array([right, down])))
        fish, corners = example.fish, to_complex(example.imputed_keypoints)
        centers = to_xy(corners.mean(axis=1) - center) @ to_crop + self.side / 2
        # The extent of the inscribed ellipse, which a rotation inflates less than the box's.
        sides = np.sqrt((fish.boxes[:, 2:] - fish.boxes[:, :2]) ** 2 @ to_crop**2)
        boxes = np.hstack([centers - sides / 2, centers + sides / 2])
        clipped = boxes.clip(0, self.side)
        visible_areas = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1)
        lengths = compute_box_lengths(boxes) / TRAINING_DETAIL
        is_ignored = fish.crowd | (lengths < LENGTH_LIMITS[0])
        is_ignored |= visible_areas < MIN_VISIBLE_FRACTION * sides.prod(axis=1)
        rows = (visible_areas > 0) & (fish.crowd | (lengths < LENGTH_LIMITS[1]))
        return {
            "img": image,
            "gt_bboxes": clipped[rows].astype(np.float32),
            "gt_bboxes_labels": fish.categories[rows].astype(np.int64),
            "gt_ignore_flags": is_ignored[rows],
        }

    def _sample_window(
        self, example: TrainingFrame, prior: BoxDatasetStats, fish_weights: np.ndarray
    ) -> tuple[complex, float]:
        """Return the crop's center in the image, and the image pixels per crop pixel."""
        zoom = WIDE_ZOOM if random.random() < WIDE_ZOOM_PROBABILITY else self.zoom
        scale = prior.scale * zoom ** random.uniform(-1, 1)
        if fish_weights.any():
            index = random.choice(len(fish_weights), p=fish_weights / fish_weights.sum())
            box = example.fish.boxes[index]
            center = (box[:2] + box[2:]) / 2
            # Consecutive levels overlap, so the limit between them is drawn at random.
            max_length = MAX_LEVEL_LENGTH * random.uniform(0.7, 1.2)
            excess = max(scale * (box[2:] - box[:2]).max() / max_length, 1)
            level = math.ceil(math.log(excess, LEVEL_RATIO))
            if level and random.random() < PART_PROBABILITY:
                level, center = level - 1, random.uniform(box[:2], box[2:])
        else:
            center = _sample_textured_point(example, self.side / (scale * TRAINING_DETAIL))
            is_coarse = random.random() < COARSE_BACKGROUND_PROBABILITY
            level = random.randint(count_pyramid_levels(prior)) if is_coarse else 0
        step = LEVEL_RATIO**level / (scale * TRAINING_DETAIL)
        center = center + random.uniform(-1, 1, 2) * MAX_CENTER_OFFSET * self.side * step
        # Keep most of the crop inside the image.
        margins = np.minimum(0.45 * self.side * step, np.divide(example.size, 2))
        return complex(*center.clip(margins, example.size - margins)), step

    def _sample_axes(self, step: float, prior: BoxDatasetStats) -> tuple[complex, complex]:
        """Return the image displacements of one crop pixel along x and along y."""
        degrees = random.uniform(-self.degrees, self.degrees) * random.randint(2)
        if not prior.upright:
            degrees += 90 * random.randint(4)
        right = step * np.exp(1j * math.radians(degrees))
        stretch = self.stretch ** random.uniform(-0.5, 0.5)
        sign = -1 if prior.mirror and random.random() < 0.5 else 1
        return sign * right * stretch, 1j * right / stretch


def _sample_textured_point(example: TrainingFrame, side: float) -> np.ndarray:
    """Return (2,) image coordinates. Texture is measured in a square of `side` pixels."""
    thumbnail_side = 16
    step = side / 2 / thumbnail_side
    points = random.random((BACKGROUND_CANDIDATE_COUNT, 2)) * example.size
    thumbnails = [
        example.image.extract_crop(complex(*point), step, 1j * step, (thumbnail_side,) * 2)
        for point in points
    ]
    gradients = np.abs(np.diff(np.array(thumbnails, np.int16), axis=1))
    return points[np.median(gradients, axis=(1, 2, 3)).argmax()]
