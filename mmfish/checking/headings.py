"""Finds head-tail swaps by appearance, for keypoints whose shape is the same when reversed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mmfish.checking.findings import Finding
from mmfish.checking.poses import MIDLINE_TOLERANCE, compute_reversed_order
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.sampling import ImagePyramid
from mmfish.io.media.frames import read_frames
from mmfish.shape import ShapeModel, SimilarityTransform
from mmfish.shape.asymmetry import compute_asymmetry_features
from mmfish.shape.crops import extract_aligned_crops
from mmfish.structures import Frame

# All values were chosen empirically.
_CROP_EXTENT, _CROP_SIZE = (2.0, 0.6), (24, 8)  # in head-tail distances, and in pixels
_MIN_LENGTH = 2  # pixels from head to tail
_MIN_FISH = 20
_MIN_MEDIAN_SIMILARITY = 0.5  # to the median features; below it, appearance is uninformative
_REVERSED_SIMILARITY = -0.5  # times the median similarity


def is_reversal_symmetric(shape: ShapeModel) -> bool:
    """Whether all keypoints lie on the midline, and still fit `shape` in reverse order."""
    reversed_mean = to_xy(shape.mean[None, compute_reversed_order(shape)])
    is_midline = abs(shape.mean.imag).max() < MIDLINE_TOLERANCE
    return bool(is_midline and not shape.is_outlier(reversed_mean)[0])


def find_reversed_fish(
    frames: Sequence[Frame], shape: ShapeModel, category: int
) -> Iterator[Finding]:
    """Yield the fish of `category` that resemble the others only when reversed."""
    instances, crops = [], []
    for frame, pixels in zip(frames, read_frames(frames), strict=True):
        points = to_complex(frame.fish.keypoints)
        heads, tails = points[:, shape.skeleton.head], points[:, shape.skeleton.tail]
        is_candidate = (abs(heads - tails) > _MIN_LENGTH) & (frame.fish.categories == category)
        rows = np.flatnonzero(is_candidate)
        if isinstance(pixels, np.ndarray):
            pose = SimilarityTransform(
                (heads + tails)[rows] / 2, (heads - tails)[rows], np.zeros(len(rows), bool)
            )
            rgb_crops = extract_aligned_crops(ImagePyramid(pixels), pose, _CROP_EXTENT, _CROP_SIZE)
            crops.append(rgb_crops.mean(-1, np.float32))
            instances += [(frame, row) for row in rows.tolist()]
    if len(instances) < _MIN_FISH:
        return
    features = compute_asymmetry_features(np.concatenate(crops).swapaxes(1, 2))
    median_features = np.median(features, axis=0)
    similarities = features @ median_features / (np.linalg.norm(median_features) + 1e-6)
    median_similarity = np.median(similarities)
    if median_similarity >= _MIN_MEDIAN_SIMILARITY:
        for index in np.flatnonzero(similarities < _REVERSED_SIMILARITY * median_similarity):
            detail = "it resembles the other fish only when reversed"
            yield Finding(
                "head_tail_swapped", detail, *instances[index], float(-similarities[index])
            )
