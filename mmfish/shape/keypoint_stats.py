"""Data set statistics that configure a keypoint model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.boxes import estimate_areas
from mmfish.geometry.points import compute_bounds, compute_spans, to_complex, to_xy
from mmfish.geometry.upright import compute_box_lengths
from mmfish.shape.crops import CropSettings
from mmfish.shape.fitting import fit_shape_model
from mmfish.shape.model import ShapeModel
from mmfish.shape.skeleton_inference import can_mirror, infer_skeleton
from mmfish.structures import Fish, LabelSet, Skeleton

# Crop padding for the error of the coarse pass, in body lengths. Chosen empirically.
WINDOW_MARGIN = 0.25
# The largest upscaling of an image, which bounds time and memory. Chosen empirically.
MAX_SCALE = 4.0
# Below this fraction of overlapping fish, a data set counts as sparse. Chosen empirically.
SPARSE_OVERLAP_FRACTION = 0.15
# The number of frames from which that fraction is estimated.
OVERLAP_SAMPLE_FRAMES = 500
# The resolution of the refinement stage, relative to that of the detector.
REFINEMENT_SCALE_FACTOR = 2
# In single-fish crops, the median keypoint span exceeds this fraction of the longer image side.
# Chosen empirically.
MIN_CROPPED_SPAN = 0.65


@dataclass(frozen=True)
class KeypointDatasetStats:
    """Statistics of keypoint labels. The field names are keys in checkpoints and model files."""

    shape: ShapeModel
    categories: tuple[str, ...]
    category_ids: tuple[int, ...]
    mirror: bool  # whether training may mirror images
    upright: bool  # whether most fish are horizontal, as in side view
    size: float  # the median length of the fitted keypoint shape, in image pixels
    largest: float  # the 97th percentile of the full body length, in image pixels
    scale: float  # the resize factor from image to network input
    window: tuple[float, float]  # length and width of a crop, relative to the fish size
    box_margins: tuple[float, float, float]  # box padding / length: behind, ahead and lateral
    area_share: float  # the median of area / size**2
    crops: CropSettings | None = None  # of a top-down model

    @property
    def skeleton(self) -> Skeleton:
        return self.shape.skeleton

    @property
    def body_length_ratio(self) -> float:
        """The ratio of the full body length to the length of the keypoint shape."""
        return self.window[0] / (1 + WINDOW_MARGIN)

    @property
    def takes_crops(self) -> bool:
        """Whether each input image is a crop of one fish."""
        return self.crops is not None and self.crops.kind == "whole"

    @property
    def finest_scale(self) -> float:
        """The largest resize factor that any of the model's networks applies to an image."""
        if self.crops is None:
            return REFINEMENT_SCALE_FACTOR * self.scale
        unit = 1 if self.crops.kind in ("fixed", "whole") else self.size
        scales = (
            side / (unit * span)
            for side, span in zip(self.crops.size, self.crops.window, strict=True)
        )
        return max(REFINEMENT_SCALE_FACTOR * self.scale, *scales)

    def align_labels(self, labels: LabelSet) -> LabelSet:
        """Return `labels` with the keypoints and species in this model's order."""
        from mmfish.io.labels import match_sets

        reference = LabelSet(labels.source, self.skeleton, [], self.categories, self.category_ids)
        return match_sets(reference, labels)[1]

    def format_summary(self) -> list[str]:
        """Return summary lines for the training log."""
        names, skeleton = self.skeleton.names, self.skeleton
        pairs = ", ".join(f"{names[left]}:{names[right]}" for left, right in skeleton.pairs)
        return [
            f"keypoints: {', '.join(names)}",
            f"head: {names[skeleton.head or 0]}, tail: {names[skeleton.tail or 0]}",
            f"pairs: {pairs or 'none'}",
            f"mirror: {'on' if self.mirror else 'off'}, flanks: {len(self.shape.reflections)}",
            f"fish size: {self.size:.0f} px, scale: {self.scale:.2f}"
            if not self.takes_crops
            else "images: crops of one fish each, so the model will give one fish an image",
            f"species: {', '.join(self.categories)}",
        ]

    def to_dict(self) -> dict[str, Any]:
        crops = self.crops and vars(self.crops)
        return {**vars(self), "shape": self.shape.to_dict(), "crops": crops}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> KeypointDatasetStats:
        crops = (
            CropSettings(**_convert_lists_to_tuples(stored["crops"]))
            if stored.get("crops")
            else None
        )
        shape = ShapeModel.from_dict(stored["shape"])
        return cls(**{**_convert_lists_to_tuples(stored), "shape": shape, "crops": crops})


def _convert_lists_to_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
    }


def is_cropped(labels: LabelSet) -> bool:
    """Return whether each image is a crop of one fish, so that no detector is needed."""
    counts = np.array([len(frame.fish) for frame in labels.frames])
    if np.mean(counts > 1) > 0.01 or np.mean(counts == 1) < 0.9:
        return False
    sides = np.repeat([max(frame.width, frame.height, 1) for frame in labels.frames], counts)
    return bool(
        np.median(compute_spans(labels.concatenate_fish().keypoints) / sides) > MIN_CROPPED_SPAN
    )


def compute_keypoint_stats(
    labels: LabelSet,
    fish_pixels: float = 48,
    lone_pixels: float | None = None,
    head: str | None = None,
    tail: str | None = None,
    pairs: Sequence[Sequence[str]] | None = None,
    mirror: bool | None = None,
    fish_size: float | None = None,
    scale: float | None = None,
    crop: str | None = None,
    crop_size: int | tuple[int, int] = 256,
) -> KeypointDatasetStats:
    """Compute the statistics of `labels` for a keypoint model.

    Args:
        labels: The training set.
        fish_pixels: The median fish length at the network input.
        lone_pixels: Limits upscaling to this length if fish rarely overlap. Higher resolution
            only helps to separate overlapping fish, and its cost is quadratic.
        head: Overrides the name of the head keypoint.
        tail: Overrides the name of the tail keypoint.
        pairs: Overrides the flip pairs, as (left, right) names.
        mirror: Overrides whether training may flip images.
        fish_size: Overrides the median size, in image pixels.
        scale: Overrides the resize factor.
        crop: The crop kind of a top-down model; see `CropSettings`.
        crop_size: The input size of a top-down model.
    """
    fish = labels.concatenate_fish()
    fish = fish[~fish.crowd & (compute_spans(fish.keypoints) > 0)]
    if not len(fish):
        raise MmfishError(f"{labels.source} has no fish with two or more keypoints.")
    declared = _override_skeleton(labels.skeleton, head, tail, pairs)
    skeleton = infer_skeleton(replace(labels, skeleton=declared))
    if pairs is not None:
        skeleton = replace(skeleton, pairs=declared.pairs)
    shape = fit_shape_model(fish.keypoints, skeleton)
    fish = fish[~shape.is_outlier(fish.keypoints)]
    transforms = shape.fit_transforms(fish.keypoints)
    sizes = np.abs(transforms.axes)

    # Keypoints may span only part of the body. The labeled boxes give its full length.
    boxes = np.where(np.isfinite(fish.boxes), fish.boxes, compute_bounds(fish.keypoints))
    body_ratio = float(np.quantile(compute_box_lengths(boxes) / sizes, 0.6).clip(1, 3))
    size = fish_size or float(np.median(sizes))
    small_size, large_size = np.quantile(sizes, [0.05, 0.97]) * size / np.median(sizes)
    if scale is None:
        length = body_ratio * min(size, 1.8 * small_size)
        scale = min(fish_pixels / length, MAX_SCALE)
        if (
            lone_pixels
            and scale > 1
            and _estimate_overlap_fraction(labels, body_ratio) < SPARSE_OVERLAP_FRACTION
        ):
            scale = min(scale, max(lone_pixels / length, 1))
    depths = np.nanmax(
        np.abs(transforms.to_body(to_complex(fish.keypoints), shape.flip_indices).imag), 1
    )
    depth = max(2 * float(np.quantile(depths, 0.95)), 0.25 * body_ratio)
    window = body_ratio * (1 + WINDOW_MARGIN), depth + body_ratio * WINDOW_MARGIN
    width, height = np.median([(frame.width, frame.height) for frame in labels.frames], axis=0)
    windows = {
        "level": window,
        "upright": window,
        "fixed": (float(1.1 * large_size * body_ratio),) * 2,
        "whole": (float(width), float(height)),
    }
    return KeypointDatasetStats(
        shape=shape,
        categories=labels.categories,
        category_ids=labels.category_ids,
        mirror=can_mirror(shape, fish.keypoints) if mirror is None else mirror,
        upright=bool(
            shape.two_flanks and np.mean(np.abs(transforms.axes.real) > 0.7 * sizes) > 0.85
        ),
        size=size,
        largest=float(large_size * body_ratio),
        scale=float(scale),
        window=window,
        box_margins=_estimate_box_margins(fish, skeleton, depth),
        area_share=float(np.median(estimate_areas(fish) / sizes**2)),
        crops=CropSettings.from_windows(windows, crop, crop_size) if crop else None,
    )


def _estimate_overlap_fraction(labels: LabelSet, body_ratio: float) -> float:
    """Return the fraction of fish that are crowds or have a neighbor within half a length."""
    overlapping = []
    for frame in labels.sample_frames(OVERLAP_SAMPLE_FRAMES).frames:
        points = frame.fish.keypoints[~frame.fish.crowd & (compute_spans(frame.fish.keypoints) > 0)]
        centers = to_complex(np.nanmean(points, axis=1))
        is_near = (
            np.abs(centers[:, None] - centers) < body_ratio * compute_spans(points)[:, None] / 2
        )
        overlapping += [*(is_near.sum(axis=1) > 1), *[True] * frame.fish.crowd.sum()]
    return float(np.mean(overlapping or [0]))


def _override_skeleton(
    skeleton: Skeleton, head: str | None, tail: str | None, pairs: Sequence[Sequence[str]] | None
) -> Skeleton:
    if head is not None:
        skeleton = replace(skeleton, head=skeleton.get_index(head))
    if tail is not None:
        skeleton = replace(skeleton, tail=skeleton.get_index(tail))
    if pairs is None:
        return skeleton
    points = [skeleton.get_index(name) for pair in pairs for name in pair]
    if any(len(pair) != 2 for pair in pairs) or len(set(points)) != len(points):
        raise MmfishError(f"Each pair needs two points that are in no other pair, not {pairs}.")
    return replace(skeleton, pairs=tuple(zip(points[::2], points[1::2], strict=True)))


def _estimate_box_margins(
    fish: Fish, skeleton: Skeleton, depth: float
) -> tuple[float, float, float]:
    """Estimate margins from outlines. Without outlines, only ensure a minimum box width."""
    fish = fish[fish.labeled[:, np.array([skeleton.head, skeleton.tail])].all(axis=1)]
    points = to_complex(fish.keypoints)
    rotations = np.exp(-1j * np.angle(points[:, skeleton.head] - points[:, skeleton.tail]))
    keypoint_boxes = compute_bounds(to_xy(points * rotations[:, None]))
    lengths = keypoint_boxes[:, 2] - keypoint_boxes[:, 0]
    indices = [index for index, outline in enumerate(fish.outlines) if outline][:500]
    if not indices:
        keypoint_width = (
            np.median((keypoint_boxes[:, 3] - keypoint_boxes[:, 1]) / lengths)
            if len(fish)
            else depth
        )
        return 0.0, 0.0, max(0.0, min(depth, 0.2) - float(keypoint_width)) / 2
    outlines = (
        to_complex(np.concatenate(fish.outlines[index])) * rotations[index] for index in indices
    )
    outline_boxes = np.concatenate([compute_bounds(to_xy(outline)[None]) for outline in outlines])
    back, above, front, below = np.median(
        (outline_boxes - keypoint_boxes[indices]) / lengths[indices, None], axis=0
    )
    return max(0.0, -float(back)), max(0.0, float(front)), max(0.0, float(below - above) / 2)
