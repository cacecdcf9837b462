"""Infers what labels do not declare: head, tail, flip pairs, edges and whether flipping is safe."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Literal

import numpy as np

from mmfish.geometry.points import to_complex
from mmfish.io.sequences import find_sequences
from mmfish.shape.fitting import fit_shape_model
from mmfish.shape.model import ShapeModel
from mmfish.structures import LabelSet, Skeleton

HeadSource = Literal["given", "names", "motion", "guess"]

# In order of preference.
HEAD_WORDS = ("snout", "nose", "mouth", "head", "rostrum", "lip", "jaw", "eye")
TAIL_WORDS = ("fork", "tail", "caudal", "tailfin", "peduncle")
OPPOSITE_SIDES = {"left": "right", "l": "r", "right": "left", "r": "l"}
DORSOVENTRAL_WORDS = {
    *("dorsal", "ventral", "anal", "adipose", "belly", "backfin"),
    *("upper", "lower", "top", "bottom", "up", "down"),
}

# When fish in two consecutive frames count as the same fish. Chosen empirically.
MAX_DISPLACEMENT = 1.5  # body lengths
MAX_AXIS_CHANGE = 0.5  # of the tail-to-head vector, in body lengths: a turn of about 30 degrees
# The sum of their displacements along the body must reach both, in either direction.
MIN_ADVANCE = 0.5  # body lengths
MIN_ADVANCE_Z_SCORE = 2.5  # against displacements of random sign; it takes 7 equal steps
MAX_FRAME_PAIRS = 5000  # bounds the time for a large set


def infer_skeleton(labels: LabelSet) -> Skeleton:
    """Return the skeleton of `labels`, with head, tail, flip pairs and edges filled in."""
    return resolve_head(labels)[0]


def resolve_head(labels: LabelSet) -> tuple[Skeleton, HeadSource]:
    """Return the result of `infer_skeleton`, and how its head was determined.

    The head is the declared one ("given"), else the one that the keypoint names show, else the end
    that leads when the fish move. Otherwise it is a guess: the end with the lower index.
    """
    keypoints, declared = labels.concatenate_fish().keypoints, labels.skeleton
    pairs = declared.pairs or _find_named_pairs(declared)
    head, tail = find_named_ends(declared)
    shape = fit_shape_model(keypoints, replace(declared, pairs=pairs, head=head, tail=tail))
    if not pairs and _is_top_view(shape, keypoints):
        pairs = _find_symmetric_pairs(shape)
    edges = declared.edges or _build_spanning_tree(shape.mean)
    skeleton = replace(shape.skeleton, pairs=pairs, edges=edges)
    if (declared.head, declared.tail) != (None, None):
        return skeleton, "given"
    if (head, tail) != (None, None):
        return skeleton, "names"
    frames = labels.frames
    sequences = find_sequences([f.path for f in frames], [f.video_index for f in frames])
    keypoint_sequences = ([frames[index].fish.keypoints for index in own] for own in sequences)
    direction = estimate_motion_direction(keypoint_sequences, skeleton)
    if direction < 0:
        skeleton = replace(skeleton, head=skeleton.tail, tail=skeleton.head)
    return skeleton, "motion" if direction else "guess"


def find_named_ends(skeleton: Skeleton) -> tuple[int | None, int | None]:
    """Return the indices of the head and the tail, as declared or else by name; None if neither."""
    words = [_split_words(name) for name in skeleton.names]
    paired = {index for pair in skeleton.pairs or _find_named_pairs(skeleton) for index in pair}
    head, tail = skeleton.head, skeleton.tail
    if head is None:
        head = _find_named_keypoint(words, HEAD_WORDS, {*paired, tail})
    if tail is None:
        tail = _find_named_keypoint(words, TAIL_WORDS, {*paired, head})
    return head, tail


def estimate_motion_direction(sequences: Iterable[Sequence[np.ndarray]], skeleton: Skeleton) -> int:
    """Return 1 if the fish move head first, -1 if tail first, and 0 if the motion does not tell.

    Args:
        sequences: For each sequence, the (N, K, 2) keypoints of its frames in order.
        skeleton: Has the head and the tail to test.
    """
    before, after = (
        to_complex(keypoints) for keypoints in match_consecutive_fish(sequences, skeleton)
    )
    ends = [skeleton.head, skeleton.tail]
    axes = before[:, skeleton.head] - before[:, skeleton.tail]
    advances = ((after - before)[:, ends].mean(axis=1) / axes).real
    threshold = max(MIN_ADVANCE, MIN_ADVANCE_Z_SCORE * float(np.linalg.norm(advances)))
    return int(np.sign(advances.sum())) if abs(advances.sum()) > threshold else 0


def match_consecutive_fish(
    sequences: Iterable[Sequence[np.ndarray]], skeleton: Skeleton
) -> tuple[np.ndarray, np.ndarray]:
    """Match mutual nearest neighbors with a similar body axis in consecutive frames.

    Args:
        sequences: For each sequence, the (N, K, 2) keypoints of its frames in order.
        skeleton: Has a head and a tail.

    Returns:
        The (M, K, 2) keypoints of each match in the earlier frame, and in the later one.
    """
    frame_pairs = (pair for sequence in sequences for pair in pairwise(sequence))
    ends, matches = np.array([skeleton.head, skeleton.tail]), [np.zeros((2, 0, len(skeleton), 2))]
    for before, after in islice(frame_pairs, MAX_FRAME_PAIRS):
        if not (len(before) and len(after)):
            continue
        old, new = to_complex(before[:, ends]), to_complex(after[:, ends])
        distances = np.nan_to_num(np.abs(old[:, None] - new).sum(axis=2), nan=np.inf)
        nearest = distances.argmin(axis=1)
        is_match = distances.argmin(axis=0)[nearest] == np.arange(len(old))
        steps, lengths = new[nearest] - old, np.abs(old[:, 0] - old[:, 1])
        is_match &= np.abs(steps.mean(axis=1)) < MAX_DISPLACEMENT * lengths
        is_match &= np.abs(steps[:, 0] - steps[:, 1]) < MAX_AXIS_CHANGE * lengths
        matches.append(np.stack([before[is_match], after[nearest[is_match]]]))
    before, after = np.concatenate(matches, axis=1)
    return before, after


def can_mirror(shape: ShapeModel, keypoints: np.ndarray) -> bool:
    """Return whether a flipped image, with its flip pairs swapped, is known to be labeled right."""
    paired = {index for pair in shape.skeleton.pairs for index in pair}
    names = shape.skeleton.names
    if any(_has_side_word(name) for index, name in enumerate(names) if index not in paired):
        return False
    if not shape.two_flanks or paired:
        return True
    return _has_side_view_names(shape.skeleton) or _has_both_reflections(shape, keypoints)


def _split_words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^[LR])(?=[A-Z][a-z])", " ", name).lower()
    return tuple(re.findall(r"left|right|(?:(?!left|right)[^\W\d_])+|\d+", spaced))


def _find_named_keypoint(
    words: list[tuple[str, ...]], keywords: tuple[str, ...], excluded: set[int | None]
) -> int | None:
    """Match the first keyword that occurs: as a tip, else alone, else anywhere. None if tied."""
    candidates = {index: set(name) for index, name in enumerate(words) if index not in excluded}
    for keyword in keywords:
        if matches := [index for index, name in candidates.items() if keyword in name]:
            tips = [index for index in matches if candidates[index] & {"tip", "end"}]
            exact_matches = [index for index in matches if candidates[index] == {keyword}]
            best = tips or exact_matches or matches
            return best[0] if len(best) == 1 else None
    return None


def _find_named_pairs(skeleton: Skeleton) -> tuple[tuple[int, int], ...]:
    words = [_split_words(name) for name in skeleton.names]
    opposites = [tuple(OPPOSITE_SIDES.get(word, word) for word in name) for name in words]
    return tuple(
        (index, words.index(opposite))
        for index, opposite in enumerate(opposites)
        if opposite in words and words.index(opposite) > index
    )


def _has_side_word(name: str) -> bool:
    return not OPPOSITE_SIDES.keys().isdisjoint(_split_words(name))


def _has_side_view_names(skeleton: Skeleton) -> bool:
    return any(DORSOVENTRAL_WORDS & set(_split_words(name)) for name in skeleton.names)


def _has_both_reflections(shape: ShapeModel, keypoints: np.ndarray) -> bool:
    fraction = shape.fit_transforms(keypoints[~shape.is_outlier(keypoints)]).mirrored.mean()
    return bool(0.1 < fraction < 0.9)


def _is_top_view(shape: ShapeModel, keypoints: np.ndarray) -> bool:
    """True if off-axis keypoints never change sides although the fish head in all directions."""
    skeleton = shape.skeleton
    has_side_names = any(map(_has_side_word, skeleton.names))
    if not shape.two_flanks or has_side_names or _has_side_view_names(skeleton):
        return False
    axes = shape.fit_transforms(keypoints[~shape.is_outlier(keypoints)]).axes
    is_aligned = abs(np.exp(1j * np.angle(axes)).mean()) > 0.8
    return not is_aligned and not _has_both_reflections(shape, keypoints)


def _find_symmetric_pairs(shape: ShapeModel) -> tuple[tuple[int, int], ...]:
    """Return the flip pairs of a bilaterally symmetric mean shape; none if it is asymmetric."""
    mean = shape.mean - 1j * shape.mean[shape.skeleton.head].imag
    distances = np.abs(mean[:, None] - mean.conj())
    flip_indices = distances.argmin(axis=1)
    is_involution = (flip_indices[flip_indices] == np.arange(len(mean))).all()
    if distances.min(axis=1).max() > 0.06 or not is_involution:
        return ()
    return tuple((index, int(other)) for index, other in enumerate(flip_indices) if other > index)


def _build_spanning_tree(mean: np.ndarray) -> tuple[tuple[int, int], ...]:
    from scipy.sparse.csgraph import minimum_spanning_tree

    starts, ends = minimum_spanning_tree(np.abs(mean[:, None] - mean)).nonzero()
    return tuple(zip(starts.tolist(), ends.tolist(), strict=True))
