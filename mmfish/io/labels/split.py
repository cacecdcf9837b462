"""An automatic train/val split that keeps sequences and duplicate images on one side."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import make_natural_sort_key
from mmfish.io.media.thumbnails import (
    compute_descriptors,
    compute_thumbnails,
    find_duplicates,
    find_similar_pairs,
)
from mmfish.io.sequences import find_sequences, remove_roboflow_ending
from mmfish.structures import Frame, LabelSet

# All of these were chosen empirically.
_NEAR_DUPLICATE_SIMILARITY = 0.95  # thumbnail correlation that links any two images
_BURST_SIMILARITY = 0.8  # thumbnail correlation that links two consecutively numbered images
_MIN_SEQUENCE_LENGTH = 5  # shorter sequences are pooled with names that differ in any number
_MIN_MOTION_TEST_LENGTH = 6  # images needed to compare adjacent with distant ones
_MAX_ADJACENT_TO_DISTANT_RATIO = 0.8  # of median distances, for numbered images to be a video
_SCENE_CUT_RATIO = 4  # a distance of this many times the median ends a video
_GAP_FRACTION, _MAX_GAP_FRAMES = 0.05, 100  # frames left out where a sequence is cut in two
_MAX_VAL_OVERSHOOT = 1.5  # whole groups may exceed the target size of val by this factor
_MAX_VAL_GROUP_FRACTION = 0.4  # of all frames, for one video to be val instead of cutting another
_DRAW_COUNT = 30  # random assignments of groups, of which the best is kept

# Names of frames that FFmpeg scripts, CVAT and Roboflow extract from a video.
_VIDEO_FRAME_NAME = re.compile(r"frame\W?_?\d|_mp4-", re.I)


def split_labels(
    labels: LabelSet, val_fraction: float = 0.2, seed: int = 0, leave_gap: bool = True
) -> tuple[LabelSet, LabelSet]:
    """Split `labels` into train and val, independently of the order of its frames.

    Videos, bursts and duplicates of an image stay on one side. If whole groups cannot fill val,
    the longest is cut into a first part for train and a last part for val.

    Args:
        labels: At least two distinct images.
        val_fraction: Target fraction of the frames in val.
        seed: Seed of the random assignment.
        leave_gap: Leave the frames just before a cut out of both splits.
    """
    if not 0 < val_fraction < 1:
        raise MmfishError(f"val_fraction must be between 0 and 1, not {val_fraction}.")
    too_few_images = MmfishError(
        f"{labels.source} has only one distinct image, or one sequence that repeats. Training and "
        "validation need two different images."
    )
    if len(labels.frames) < 2:
        raise too_few_images
    frames = sorted(
        labels.frames, key=lambda f: (make_natural_sort_key(f.path), f.video_index or 0)
    )
    thumbnails, _ = compute_thumbnails(frames)
    val_count = min(max(round(val_fraction * len(frames)), 1), len(frames) - 1)
    has_species = _tabulate_species(frames, len(labels.categories))

    def find_leaks(in_queries: np.ndarray, in_references: np.ndarray) -> dict[int, int]:
        return find_duplicates(
            frames, thumbnails, np.flatnonzero(in_queries), np.flatnonzero(in_references)
        )

    # The neighbor search is approximate, so a draw can reveal duplicates that are not yet linked.
    links = _link_related_frames(frames, thumbnails)
    while True:
        groups = _label_components(links, len(frames))
        in_val = _draw_val_groups(groups, has_species, val_count, np.random.default_rng(seed))
        if not (leaks := find_leaks(in_val, ~in_val)):
            break
        links += leaks.items()

    in_gap = np.zeros(len(frames), bool)
    if in_val.sum() < val_count / 2 or (has_species.any() and not has_species[in_val].any()):
        # The group with the most frames that show fish; its size breaks ties.
        weights = np.bincount(groups, ~in_val * (has_species.any(axis=1) + 1e-3))
        sequence = np.flatnonzero(groups == weights.argmax())
        cut = max(len(sequence) - max(val_count - in_val.sum(), 1), 1)
        in_val[sequence[cut:]] = True
        neighbors = compute_descriptors(thumbnails[sequence[cut - 1 : cut + 1]])
        is_sparse = (
            _is_deeplabcut_frame(frames[sequence[0]]) and not _detect_continuity(neighbors).any()
        )
        if leave_gap and not is_sparse:
            gap = min(max(round(_GAP_FRACTION * len(sequence)), 1), _MAX_GAP_FRAMES, cut // 2)
            in_gap[sequence[cut - gap : cut]] = True
        # Duplicates across the cut join train, unless that would leave val empty.
        while 0 < len(leaks := find_leaks(in_val, ~in_val & ~in_gap)) < in_val.sum():
            in_val[list(leaks)] = False
        while leaks := find_leaks(~in_val & ~in_gap, in_val):
            in_val[list(leaks)] = True
    train, val = (
        [frames[index] for index in np.flatnonzero(side)] for side in (~in_val & ~in_gap, in_val)
    )
    if not train:
        raise too_few_images
    return replace(labels, frames=train), replace(labels, frames=val, problems=[])


def _label_components(links: list[tuple[int, int]], count: int) -> np.ndarray:
    """Return the (N,) connected component of each of `count` nodes."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = np.array(links, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _link_related_frames(frames: list[Frame], thumbnails: np.ndarray) -> list[tuple[int, int]]:
    """Return the index pairs that must be in the same split."""
    pairs = find_similar_pairs(thumbnails, thumbnails, _NEAR_DUPLICATE_SIMILARITY)
    links = [(first, second) for first, second, _ in pairs.tolist()]
    descriptors = compute_descriptors(thumbnails)
    for is_related, indices in _group_by_name(frames):
        is_linked = _detect_continuity(descriptors[indices]) | is_related
        links += [pair for pair, linked in zip(pairwise(indices), is_linked, strict=True) if linked]
    return links


def _group_by_name(frames: list[Frame]) -> Iterator[tuple[bool, list[int]]]:
    """Yield whether the names alone prove that frames are related, and those frames' indices."""
    by_source: dict[str | Path, list[int]] = defaultdict(list)
    pooled: dict[tuple[Path, str], list[int]] = defaultdict(list)
    for indices in find_sequences([f.path for f in frames], [f.video_index for f in frames]):
        first = frames[indices[0]]
        stem = remove_roboflow_ending(first.path.stem)
        if first.video_index is not None or _VIDEO_FRAME_NAME.search(stem):
            yield True, indices
        elif len(indices) >= _MIN_SEQUENCE_LENGTH:
            yield False, indices
        else:
            pooled[first.path.parent, re.sub(r"\d+", "#", stem.casefold())] += indices
    for index, frame in enumerate(frames):
        if (stem := remove_roboflow_ending(frame.path.stem)) != frame.path.stem:
            by_source[stem].append(index)  # Roboflow's augmentations of one image
        if _is_deeplabcut_frame(frame):
            by_source[frame.path.parent].append(index)
    yield from ((True, indices) for indices in by_source.values())
    yield from ((False, sorted(indices)) for indices in pooled.values())


def _is_deeplabcut_frame(frame: Frame) -> bool:
    """DeepLabCut has a directory for each video. `convert` puts all images into "frames"."""
    directory = frame.path.absolute().parent
    return directory.parent.name == "labeled-data" and directory.name != "frames"


def _detect_continuity(descriptors: np.ndarray) -> np.ndarray:
    """Return (N - 1,) booleans: whether each image continues the scene of the previous one."""
    adjacent = 1 - (descriptors[1:] * descriptors[:-1]).sum(axis=1)
    is_burst = adjacent < 1 - _BURST_SIMILARITY
    if len(descriptors) < _MIN_MOTION_TEST_LENGTH:
        return is_burst
    distant = 1 - (descriptors * np.roll(descriptors, len(descriptors) // 2, axis=0)).sum(axis=1)
    is_video = np.median(adjacent) < _MAX_ADJACENT_TO_DISTANT_RATIO * np.median(distant)
    return is_burst | (is_video & (adjacent < _SCENE_CUT_RATIO * np.median(adjacent)))


def _tabulate_species(frames: list[Frame], species_count: int) -> np.ndarray:
    """Return (N, species_count) booleans: whether each frame shows each species."""
    has_species = np.zeros((len(frames), species_count), bool)
    for index, frame in enumerate(frames):
        has_species[index, frame.fish.categories[~frame.fish.crowd]] = True
        has_species[index, 0] |= frame.mask_path is not None
    return has_species


def _draw_val_groups(
    groups: np.ndarray, has_species: np.ndarray, val_count: int, random: np.random.Generator
) -> np.ndarray:
    """Return the (N,) val mask, of whole groups, that keeps the most species in both splits."""
    sizes = np.bincount(groups).tolist()
    max_count = min(_MAX_VAL_OVERSHOOT * val_count, len(groups) - 1)
    if min(sizes) <= _MAX_VAL_GROUP_FRACTION * len(groups):
        max_count = max(max_count, min(sizes))

    def draw_mask() -> np.ndarray:
        is_drawn, count = np.zeros(len(sizes), bool), 0
        for group in random.permutation(len(sizes)).tolist():
            if count >= val_count:
                break
            if count + sizes[group] <= max_count:
                is_drawn[group] = True
                count += sizes[group]
        return is_drawn[groups]

    def compute_cost(in_val: np.ndarray) -> tuple[int, ...]:
        train_species, val_species = (
            has_species[side].any(axis=0).sum() for side in (~in_val, in_val)
        )
        return -train_species, -val_species, abs(in_val.sum() - val_count)

    return min((draw_mask() for _ in range(_DRAW_COUNT)), key=compute_cost)
