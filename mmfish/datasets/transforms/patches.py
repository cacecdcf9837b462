"""Training patches for the refinement stage, with simulated detector errors."""

from typing import Any

import cv2
import numpy as np
from numpy import random

from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.datasets.transforms.targets import build_keypoint_targets
from mmfish.geometry.points import to_complex, to_xy
from mmfish.registry import TRANSFORMS
from mmfish.shape import SimilarityTransform
from mmfish.shape.crops import extract_aligned_crops
from mmfish.shape.keypoint_stats import KeypointDatasetStats

# the maximum endpoint error of a positive, in body lengths; chosen empirically
MATCH_DISTANCE = 0.3
PART_LENGTH_LIMITS = 0.2, 0.55  # of a proposal on a part of a fish, in body lengths
MAX_BLUR_FACTOR = 3  # a patch of a fish at the low end of the size range is enlarged this much


class ProposalJitter:
    """Samples proposals by perturbing the transforms of ground truth fish.

    Args:
        count: The number of proposals per frame.
        error: The standard deviation of the translation, in body lengths. That of the angle
            (radians) and of the log scale is twice as large.
        flip_probability: The probability of the wrong reflection.
        reverse_probability: The probability of a rotation by 180 degrees.
        outlier_probability: The probability of a large displacement, usually onto background.
        part_probability: The probability of a proposal on a part of a fish, which is a negative.
        lateral_factor: Scales the errors across the body and of the angle. A detector finds the
            axis of a fish more precisely than its ends.
    """

    def __init__(
        self,
        count: int = 3,
        error: float = 0.035,
        flip_probability: float = 0.35,
        reverse_probability: float = 0.04,
        outlier_probability: float = 0.1,
        part_probability: float = 0.0,
        lateral_factor: float = 1.0,
    ) -> None:
        self.lateral_factor = lateral_factor
        self.count, self.error, self.part_probability = count, error, part_probability
        self.flip_probability, self.reverse_probability, self.outlier_probability = (
            flip_probability,
            reverse_probability,
            outlier_probability,
        )

    def sample_proposals(
        self, example: TrainingFrame, prior: KeypointDatasetStats
    ) -> tuple[SimilarityTransform, np.ndarray, np.ndarray, np.ndarray]:
        """Return the proposals, the positives' indices, their fish, and an ignore mask."""
        ground_truth = prior.shape.fit_transforms(example.fish.keypoints)
        transforms = self._sample_transforms(ground_truth, example, prior)
        patches, rows = _match_proposals(
            transforms, ground_truth, MATCH_DISTANCE * prior.body_length_ratio
        )
        centers = to_xy(transforms.centers)[:, None]
        within = (centers >= example.ignored[:, :2]) & (centers <= example.ignored[:, 2:])
        ignored = within.all(axis=-1).any(axis=1)
        ignored[patches] = False
        return transforms, patches, rows, ignored

    def _sample_transforms(
        self, ground_truth: SimilarityTransform, example: TrainingFrame, prior: KeypointDatasetStats
    ) -> SimilarityTransform:
        count = self.count
        if len(ground_truth.axes):
            start = ground_truth.take(random.randint(len(ground_truth.axes), size=count))
        else:
            positions = to_complex(random.random((count, 2)) * example.size)
            start = SimilarityTransform(
                positions, np.full(count, complex(prior.size)), np.zeros(count, bool)
            )
        # Most errors are small, and a few are several times as large.
        errors = self.error * prior.body_length_ratio * random.lognormal(0, 0.5, count)
        is_outlier = random.random(count) < self.outlier_probability
        noise = to_complex(random.normal(size=(2, count, 2)))
        noise.imag *= np.where(is_outlier, 1, self.lateral_factor)
        shifts = noise[0] * np.where(
            is_outlier, 0.4 * prior.body_length_ratio * random.lognormal(0, 1, count), errors
        )
        changes = 2 * errors * noise[1] + is_outlier * (0.2 * noise[1].real + 1j * noise[1].imag)
        if self.part_probability:
            is_part = random.random(count) < self.part_probability
            shifts += is_part * random.uniform(-0.4, 0.4, count) * prior.body_length_ratio
            changes += is_part * np.log(random.uniform(*PART_LENGTH_LIMITS, count))
        signs = np.where(random.random(count) < self.reverse_probability, -1, 1)
        flips = random.random(count) < (self.flip_probability if prior.shape.two_flanks else 0.5)
        flips &= prior.shape.two_flanks or prior.mirror
        return SimilarityTransform(
            start.centers + shifts * start.axes,
            start.axes * np.exp(changes) * signs,
            start.mirrored ^ flips,
        )


@TRANSFORMS.register_module()
class RandomFishPatches(ProposalJitter):
    """Adds "patches": (count, H, W, 3) aligned patches of jittered proposals, with targets.

    Args:
        size: The width and height of a patch.
        stretch: The maximum factor on the body depth, in either direction.
        blur_probability: The fraction of the patches that get the resolution of a smaller fish.
        errors: See `ProposalJitter`.
    """

    def __init__(
        self,
        size: tuple[int, int],
        stretch: float = 1.1,
        blur_probability: float = 0.0,
        **errors: Any,
    ) -> None:
        super().__init__(**errors)
        self.size, self.stretch = (size[0], size[1]), stretch
        self.blur_probability = blur_probability

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        example: TrainingFrame = results["example"]
        prior: KeypointDatasetStats = results["prior"]
        transforms, patches, rows, ignored = self.sample_proposals(example, prior)
        stretch = self.stretch ** random.uniform(-1, 1)
        window = prior.window[0], prior.window[1] / stretch
        fish = build_keypoint_targets(example, rows, transforms.take(patches), prior.shape, stretch)
        pixels = extract_aligned_crops(example.image, transforms, window, self.size)
        for index in np.flatnonzero(random.random(len(pixels)) < self.blur_probability):
            sigma = random.uniform(1, MAX_BLUR_FACTOR) / 2
            pixels[index] = cv2.GaussianBlur(pixels[index], (0, 0), sigma)
        results["patches"] = {
            "pixels": pixels,
            "fish": {**fish, "images": patches},
            "ignored": ignored,
        }
        return results


def _match_proposals(
    transforms: SimilarityTransform, ground_truth: SimilarityTransform, max_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the proposals that match a fish, modulo 180 degrees, and its index."""
    if not len(ground_truth.axes):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    axes = transforms.axes[:, None]
    rotations = np.minimum(np.abs(axes - ground_truth.axes), np.abs(axes + ground_truth.axes))
    distances = np.hypot(
        np.abs(transforms.centers[:, None] - ground_truth.centers), rotations / 2
    ) / np.abs(axes)
    patches = np.flatnonzero(distances.min(axis=1) < max_distance)
    return patches.astype(np.int64), distances.argmin(axis=1)[patches]
