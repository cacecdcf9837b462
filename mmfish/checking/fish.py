"""The checks that need only the labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mmfish.checking.findings import Finding
from mmfish.checking.poses import classify_pose_errors
from mmfish.geometry.points import compute_spans, to_complex
from mmfish.io.labels.extents import compute_box_corners, compute_upright_boxes
from mmfish.shape import ShapeModel, fit_shape_model, infer_skeleton
from mmfish.shape.fitting import MAX_KEYPOINTS
from mmfish.structures import Fish, LabelSet

MIN_FISH = 5  # per species; fewer do not determine a robust mean shape
_DUPLICATE_DISTANCE = 0.04  # over the box diagonal; chosen empirically


def fit_species_shape_models(labels: LabelSet) -> dict[int, ShapeModel]:
    """Fit a shape model for each category index that has at least MIN_FISH fish."""
    fish = labels.concatenate_fish()
    usable = ~fish.crowd & (compute_spans(fish.keypoints) > 0)
    counts = np.bincount(fish.categories[usable])
    if counts.max(initial=0) < MIN_FISH or len(labels.skeleton) > MAX_KEYPOINTS:
        return {}
    shapes = {}
    for category in np.flatnonzero(counts >= MIN_FISH).tolist():
        instances = fish[usable & (fish.categories == category)]
        skeleton = infer_skeleton(
            replace(labels, frames=[replace(labels.frames[0], fish=instances)])
        )
        shapes[category] = fit_shape_model(instances.keypoints, skeleton)
    return shapes


def check_fish(labels: LabelSet, shapes: dict[int, ShapeModel]) -> Iterator[Finding]:
    """Yield keypoint errors under each species' shape model, duplicates and off-image fish."""
    fish = labels.concatenate_fish()
    counts = [len(frame.fish) for frame in labels.frames]
    frame_indices = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(len(fish)) - (np.cumsum(counts) - counts)[frame_indices]

    def make_finding(index: int, kind: str, detail: str, score: float) -> Finding:
        return Finding(
            kind, detail, labels.frames[frame_indices[index]], int(rows[index]), float(score)
        )

    for category, shape in shapes.items():
        indices = np.flatnonzero((fish.categories == category) & ~fish.crowd)
        for row, kind, detail, score in classify_pose_errors(fish.keypoints[indices], shape):
            yield make_finding(indices[row], kind, detail, score)
    boxes = compute_upright_boxes(fish)
    for first, second, distance in _find_duplicate_fish(fish, boxes, frame_indices):
        yield make_finding(
            second, "duplicate_fish", f"it repeats fish {rows[first] + 1}", -distance
        )
    sizes = np.array([(frame.width, frame.height) for frame in labels.frames])[frame_indices]
    is_outside = ((boxes[:, :2] > sizes) | (boxes[:, 2:] < 0)).any(axis=1) & sizes.all(axis=1)
    for index in np.flatnonzero(is_outside).tolist():
        width, height = sizes[index]
        yield make_finding(index, "outside_image", f"the image is {width}x{height}", 0)


def _find_duplicate_fish(
    fish: Fish, boxes: np.ndarray, frame_indices: np.ndarray
) -> Iterator[tuple[int, int, float]]:
    """Yield the earlier index, the later index and the distance of each duplicate in a frame."""
    from scipy.spatial import KDTree

    known = np.flatnonzero(np.isfinite(boxes[:, 0]) & ~fish.crowd)
    if len(known) < 2:
        return
    # Frames lie far apart on a fifth axis, so one search serves the whole set.
    positions = np.column_stack([boxes[known], frame_indices[known] * 1e9])
    nearest = KDTree(positions).query(positions, k=min(4, len(known)))[1]
    pairs = np.sort([np.repeat(known, nearest.shape[1]), known[nearest.ravel()]], axis=0)
    first, second = pairs[
        :, (pairs[0] != pairs[1]) & (frame_indices[pairs[0]] == frame_indices[pairs[1]])
    ]
    sizes = np.maximum(np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1), 10)
    box_distances = abs(boxes[first] - boxes[second]).max(axis=1) / sizes[first]
    first, second, box_distances = (
        values[box_distances < 0.5] for values in (first, second, box_distances)
    )
    # Two fish that cross have one box, so keypoints or corners decide if they are labeled.
    offsets = abs(to_complex(fish.keypoints[first]) - to_complex(fish.keypoints[second]))
    shared = np.isfinite(offsets).sum(axis=1)
    distances = np.where(
        shared, np.nansum(offsets, axis=1) / shared.clip(1) / sizes[first], box_distances
    )
    close = np.flatnonzero(distances < _DUPLICATE_DISTANCE)
    for pair in close[np.unique(second[close], return_index=True)[1]]:
        candidates = fish[[first[pair], second[pair]]]
        if (
            shared[pair]
            or _measure_corner_distance(candidates) < 2 * _DUPLICATE_DISTANCE * sizes[first[pair]]
        ):
            yield first[pair], second[pair], distances[pair]


def _measure_corner_distance(candidates: Fish) -> float:
    one, other = to_complex(compute_box_corners(candidates))
    return float(abs(one[:, None] - other).min(axis=1).mean())
