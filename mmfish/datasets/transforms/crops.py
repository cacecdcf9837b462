"""Training crops for the keypoint detector."""

import math
from typing import Any

import cv2
import numpy as np
from numpy import random

from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.datasets.transforms.crossings import add_crossing_fish
from mmfish.datasets.transforms.targets import build_keypoint_targets
from mmfish.geometry.points import to_complex, to_xy
from mmfish.registry import TRANSFORMS
from mmfish.shape import SimilarityTransform
from mmfish.shape.keypoint_stats import KeypointDatasetStats

WIDE_ZOOM = 2.5  # the limit of the scale factor, either way; its square exceeds a sixfold range
SIZE_MULTIPLE = 32  # the largest stride of a backbone
MIN_INSIDE_FRACTION = 0.33  # of a fish's keypoints, for it to be a positive; chosen empirically
IGNORED_RADIUS = 12  # pixels around the keypoints of any other fish; chosen empirically


@TRANSFORMS.register_module()
class RandomFishCrop:
    """Extracts a randomly rotated, scaled and flipped crop in one warp.

    It adds the (H, W, 3) "img" and its targets, "crop".

    Args:
        size: The side in network pixels, increased to fit the largest fish. None takes whole
            frames.
        degrees: The maximum rotation. Most crops of an upright dataset get a ninth of it.
        zoom: The maximum scale factor, in either direction.
        foreground_probability: The probability of centering the crop near a fish.
        wide_zoom_probability: The probability of a factor up to `WIDE_ZOOM` instead of `zoom`. From
            these crops the detector learns to report fish that need another pyramid level.
        crossing_probability: The probability of first trying `add_crossing_fish`. It replaces
            "example", so later transforms see the pasted fish too.
    """

    def __init__(
        self,
        size: int | None = None,
        degrees: float = 180,
        zoom: float = 1.3,
        foreground_probability: float = 0.8,
        wide_zoom_probability: float = 0.0,
        crossing_probability: float = 0.0,
    ) -> None:
        self.size, self.degrees, self.zoom = size, degrees, zoom
        self.foreground_probability = foreground_probability
        self.wide_zoom_probability = wide_zoom_probability
        self.crossing_probability = crossing_probability

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        example: TrainingFrame = results["example"]
        prior: KeypointDatasetStats = results["prior"]
        if (
            self.crossing_probability
            and len(example.fish)
            and random.random() < self.crossing_probability
        ):
            example = results["example"] = add_crossing_fish(example, prior)
        size = self._compute_size(prior, results["largest_frame"])
        transform = self._sample_transform(example, prior, size)
        right = complex(transform.axes[0])
        down = right * (-1j if transform.mirrored[0] else 1j)
        results["img"] = example.image.extract_crop(
            complex(transform.centers[0]), right, down, size
        )
        results["crop"] = self._build_targets(example, prior, transform, size)
        return results

    def _compute_size(
        self, prior: KeypointDatasetStats, largest_frame: tuple[int, int]
    ) -> tuple[int, int]:
        sides = [side * prior.scale for side in largest_frame]
        if self.size is not None:
            sides = [max(self.size, min(1.2 * prior.largest * prior.scale, 3 * self.size))] * 2
        width, height = (math.ceil(side / SIZE_MULTIPLE) * SIZE_MULTIPLE for side in sides)
        return width, height

    def _sample_transform(
        self, example: TrainingFrame, prior: KeypointDatasetStats, size: tuple[int, int]
    ) -> SimilarityTransform:
        """Sample the transform from crop pixels, relative to the center, to the image."""
        step = self.zoom ** random.uniform(-1, 1) / prior.scale
        if self.wide_zoom_probability and random.random() < self.wide_zoom_probability:
            step = random.uniform(self.zoom, WIDE_ZOOM) ** random.choice([-1, 1]) / prior.scale
        if self.size is None:
            center = complex(*example.size) / 2
        elif len(example.fish) and random.random() < self.foreground_probability:
            points = to_complex(example.imputed_keypoints[random.randint(len(example.fish))])
            center = points.mean() + complex(*random.uniform(-0.3, 0.3, 2)) * size[0] * step
        else:
            center = complex(*(random.random(2) * example.size))
        limit = self.degrees / 9 if prior.upright and random.random() < 0.8 else self.degrees
        rotation = math.radians(random.uniform(-limit, limit))
        mirrored = prior.mirror and random.random() < 0.5
        # `mirrored` is a vertical flip; with a rotation by pi it is a horizontal one.
        axis = step * np.exp(1j * (rotation + math.pi * mirrored))
        return SimilarityTransform(np.array([center]), np.array([axis]), np.array([mirrored]))

    def _build_targets(
        self,
        example: TrainingFrame,
        prior: KeypointDatasetStats,
        transform: SimilarityTransform,
        size: tuple[int, int],
    ) -> dict[str, Any]:
        return build_crop_targets(example, prior, transform, size)


def build_crop_targets(
    example: TrainingFrame,
    prior: KeypointDatasetStats,
    transform: SimilarityTransform,
    size: tuple[int, int],
) -> dict[str, Any]:
    """Return the fields of `KeypointTargets` as "fish", and a (1, H, W) mask as "ignored"."""
    flip_indices, image_center = prior.shape.flip_indices, complex(*size) / 2
    points = transform.to_body(to_complex(example.imputed_keypoints), flip_indices) + image_center
    inside = ((to_xy(points) >= 0) & (to_xy(points) <= size)).all(axis=-1)
    fractions = inside.mean(axis=1)
    rows = np.flatnonzero(fractions > MIN_INSIDE_FRACTION)
    zeros = np.zeros(len(rows), np.int64)
    fish = {
        **build_keypoint_targets(example, rows, transform.take(zeros), prior.shape),
        "images": zeros,
    }
    fish["keypoints"] += np.divide(size, 2)
    fish["centers"][...] = (fish["centers"] + np.divide(size, 2)).clip(0, size)
    fish["visible"] &= inside[rows]

    # A fish that is mostly outside the crop is ignored.
    ignored = np.zeros((size[1], size[0]), np.uint8)
    for point in points[inside & (fractions <= MIN_INSIDE_FRACTION)[:, None]].tolist():
        cv2.circle(ignored, (int(point.real), int(point.imag)), IGNORED_RADIUS, 1, -1)
    corners = to_complex(example.ignored[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
    for box in to_xy(transform.to_body(corners, np.arange(4)) + image_center):
        cv2.fillConvexPoly(ignored, box.clip(-1e6, 1e6).astype(np.int32), 1)
    return {"fish": fish, "ignored": ignored[None].view(bool)}
