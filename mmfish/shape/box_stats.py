"""Data set statistics that configure a box detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.boxes import build_target_boxes
from mmfish.shape.keypoint_stats import MAX_SCALE
from mmfish.structures import LabelSet, Skeleton

TRAINING_DETAIL = 2  # training keeps pixels down to this many times the network's scale
# All chosen empirically.
MAX_SCALE_GAIN = 1.8  # of small images, whose fish can afford more pixels
MIN_HORIZONTAL_FRACTION = 0.85  # of the rotated boxes of a set in side view
# From above, upright boxes are as often wide as tall. In side view, which may be stretched, the
# fraction of wide ones is at least this far from a half.
MIN_ASPECT_IMBALANCE = 0.08


@dataclass(frozen=True)
class BoxDatasetStats:
    """Statistics of box labels. The field names are keys in checkpoints and model directories."""

    categories: Sequence[str]
    category_ids: Sequence[int]
    size: float  # the median box length, in image pixels
    depth: float  # the median box width
    largest: float  # the 97th percentile of the box length
    scale: float  # the resize factor from image to network input
    mirror: bool  # whether training may mirror images
    upright: bool  # whether most fish are horizontal, as in side view
    rotated: bool  # false for a detector of upright boxes
    clean_up: bool  # whether images are preprocessed by `mmfish.inference.enhancement`

    skeleton = Skeleton()

    def align_labels(self, labels: LabelSet) -> LabelSet:
        """Return `labels` as boxes, with the species in this model's order."""
        from mmfish.io.labels import match_sets
        from mmfish.io.labels.boxed import convert_to_boxes

        species = tuple(self.categories), tuple(self.category_ids)
        return match_sets(
            LabelSet(labels.source, self.skeleton, [], *species), convert_to_boxes(labels)
        )[1]

    def format_summary(self) -> list[str]:
        """Return summary lines for the training log."""
        return [
            f"fish size: {self.size:.0f} by {self.depth:.0f} px, scale: {self.scale:.2f}",
            f"species: {', '.join(self.categories)}",
        ]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> BoxDatasetStats:
        stats = cls(**stored)
        names, ids = tuple(stats.categories), tuple(stats.category_ids)
        return replace(stats, categories=names, category_ids=ids)


def compute_box_stats(
    labels: LabelSet,
    fish_pixels: float = 48,
    mirror: bool = True,
    fish_size: float | None = None,
    scale: float | None = None,
    rotated: bool = True,
    clean_up: bool = False,
    max_size_ratio: float = 1.8,
    min_input_side: float = 0,
) -> BoxDatasetStats:
    """Compute the statistics of `labels` for a box detector.

    Args:
        labels: The training set.
        fish_pixels: The median fish length at the network input. It is exceeded if the 5th
            percentile is far below the median.
        mirror: Whether training may flip images.
        fish_size: Overrides the median length, in image pixels.
        scale: Overrides the resize factor.
        rotated: False for a detector of upright boxes.
        clean_up: Whether to enhance images before the network.
        min_input_side: The scale is raised, by at most `MAX_SCALE_GAIN`, until the median image
            has the area of a square of this side.
        max_size_ratio: The 5th percentile is at least `fish_pixels` over this at the network input.
    """
    boxes, is_ignored = build_target_boxes(labels.concatenate_fish(), rotated)
    if is_ignored.all():
        kind = "a rotated box" if rotated else "a box"
        raise MmfishError(f"{labels.source} has no fish with {kind}, an outline or two keypoints.")
    lengths, widths, degrees = boxes[~is_ignored, 2:].T
    size_factor = fish_size / np.median(lengths) if fish_size else 1
    small_size, size, large_size = (size_factor * np.quantile(lengths, [0.05, 0.5, 0.97])).tolist()
    min_scale = fish_pixels / min(size, max_size_ratio * small_size)
    image_side = np.sqrt(np.median([frame.width * frame.height for frame in labels.frames]))
    gain = float(np.clip(min_input_side / max(min_scale * image_side, 1), 1, MAX_SCALE_GAIN))
    horizontal_fraction = np.mean(np.abs(degrees) < 45)
    is_side_view = (
        horizontal_fraction > MIN_HORIZONTAL_FRACTION
        if rotated
        else abs(horizontal_fraction - 0.5) > MIN_ASPECT_IMBALANCE
    )
    return BoxDatasetStats(
        categories=labels.categories,
        category_ids=labels.category_ids,
        size=size,
        depth=float(size_factor * np.median(widths)),
        largest=large_size,
        scale=scale or min(min_scale * gain, MAX_SCALE),
        mirror=mirror,
        upright=bool(is_side_view),
        rotated=rotated,
        clean_up=clean_up,
    )
