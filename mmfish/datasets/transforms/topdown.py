"""Training crops for the second stage of a top-down model."""

from typing import Any

import numpy as np
from numpy import random

from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.datasets.transforms.patches import ProposalJitter
from mmfish.errors import MmfishError
from mmfish.geometry.affine_crops import AffineCrops
from mmfish.geometry.points import to_complex, to_xy
from mmfish.registry import TRANSFORMS
from mmfish.shape.crops import build_full_image_crop
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import VISIBLE

MAX_SQUARE_ASPECT = 1.3  # the ratio of sides that rounds to a square input at crop_size=128


@TRANSFORMS.register_module()
class RandomTopDownCrops(ProposalJitter):
    """Adds "patches": (count, H, W, 3) crops of jittered proposals, with `CropTargets`.

    Args:
        degrees: The maximum rotation of an unaligned crop. Upright datasets and whole-image crops
            get a ninth of it.
        stretch: The maximum factor on a crop's height, in either direction.
        empty_probability: The probability that a whole-image crop is a negative.
        errors: See `ProposalJitter`. Boxes without a heading need `reverse_probability` and
            `flip_probability` of 0.5.
    """

    def __init__(
        self,
        degrees: float = 180,
        stretch: float = 1.1,
        empty_probability: float = 0.04,
        **errors: Any,
    ) -> None:
        super().__init__(**errors)
        self.degrees, self.stretch, self.empty_probability = degrees, stretch, empty_probability

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        example: TrainingFrame = results["example"]
        prior: KeypointDatasetStats = results["prior"]
        if prior.crops is None:
            raise MmfishError("A top-down model needs a `crop` in its dataset's `prior`.")
        limit = np.radians(self.degrees / 9 if prior.upright or prior.takes_crops else self.degrees)
        rotations = np.exp(1j * random.uniform(-limit, limit, self.count))
        if prior.takes_crops:
            affine_crops, crops, rows, ignored = self._sample_full_image_crops(
                example, prior, rotations
            )
        else:
            proposals, crops, rows, ignored = self.sample_proposals(example, prior)
            if prior.crops.kind != "level":
                mirrored = prior.mirror & (random.random(self.count) < 0.5)
                # `mirrored` is a vertical flip; with a rotation by pi it is a horizontal one.
                proposals, rotations = (
                    proposals._replace(mirrored=mirrored),
                    np.where(mirrored, -rotations, rotations),
                )
            affine_crops = prior.crops.build_crops(proposals, rotations)
        stretches = self.stretch ** random.uniform(-1, 1, self.count)
        affine_crops = affine_crops._replace(y_axes=affine_crops.y_axes * stretches)
        pixels = affine_crops.extract_pixels(example.image, prior.crops.size)
        targets = _build_targets(example, prior, affine_crops, crops, rows)
        results["patches"] = {"pixels": pixels, "ignored": ignored, **targets}
        return results

    def _sample_full_image_crops(
        self, example: TrainingFrame, prior: KeypointDatasetStats, rotations: np.ndarray
    ) -> tuple[AffineCrops, np.ndarray, np.ndarray, np.ndarray]:
        full_image = build_full_image_crop(*example.size).take(np.zeros(self.count, int))
        for _ in range(_draw_quarter_turn_count(prior)):
            full_image = AffineCrops(full_image.centers, full_image.y_axes, -full_image.x_axes)
        errors = self.error * random.lognormal(0, 0.5, self.count)
        shifts = errors * to_complex(random.normal(size=(self.count, 2)))
        zooms = random.lognormal(-errors / 2, 2 * errors)
        # Negatives are extreme zooms: nearly uniform color, or a fish that is far too small.
        empty = random.random(self.count) < self.empty_probability
        zooms[empty] = random.choice([1e-3, 0.03, 5], empty.sum())
        shifts = np.where(
            zooms < 0.1, to_complex(random.uniform(-0.5, 0.5, (self.count, 2))), shifts
        )
        flips = np.where(prior.mirror & (random.random(self.count) < 0.5), -1, 1)
        axes = zooms * rotations
        affine_crops = AffineCrops(
            full_image.to_image(shifts[:, None])[:, 0],
            full_image.x_axes * axes * flips,
            full_image.y_axes * axes,
        )
        crops = np.flatnonzero(~empty & (len(example.fish) > 0))
        ignored = ~empty & (len(example.fish) == 0) & (len(example.ignored) > 0)
        return affine_crops, crops, np.zeros_like(crops), ignored


def _draw_quarter_turn_count(prior: KeypointDatasetStats) -> int:
    """Draw a rotation of a whole-image crop. Angles that are not right would cut the fish."""
    if prior.upright or prior.crops is None:
        return 0
    # Oblong images hold fish along their longer side, so no such fish lies across it. The network
    # input cannot tell: its sides are rounded, and are equal for any image at a small size.
    is_square = max(prior.crops.window) <= MAX_SQUARE_ASPECT * min(prior.crops.window)
    return random.randint(4) if is_square else 2 * random.randint(2)


def _build_targets(
    example: TrainingFrame,
    prior: KeypointDatasetStats,
    affine_crops: AffineCrops,
    crops: np.ndarray,
    rows: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the fields of `CropTargets`. Only the crops at `crops` show a fish, that at `rows`."""
    fish, positives, flip_indices = (
        example.fish[rows],
        affine_crops.take(crops),
        prior.shape.flip_indices,
    )
    points = positives.swap_flip_pairs(
        positives.to_crop(to_complex(example.imputed_keypoints[rows])), flip_indices
    )
    visibility = positives.swap_flip_pairs(fish.visibility, flip_indices)
    sizes = np.abs(prior.shape.fit_transforms(fish.keypoints).axes).clip(1)
    columns = {
        "points": to_xy(points).astype(np.float32),
        "labeled": visibility > 0,
        "visible": visibility == VISIBLE,
        "categories": fish.categories.astype(np.int64),
        "extents": (np.abs([positives.x_axes, positives.y_axes]) / sizes).T.astype(np.float32),
        "pixel_steps": to_xy(positives.to_crop(positives.centers[:, None] + (1, 1j))).astype(
            np.float32
        ),
    }
    targets = {}
    for name, values in columns.items():
        targets[name] = np.zeros((len(affine_crops.centers), *values.shape[1:]), values.dtype)
        targets[name][crops] = values
    return targets
