"""The quality flags of `measure`, `track` and `report`: their meanings and their criteria."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mmfish.geometry.points import to_complex
from mmfish.morphometry.contact import (
    compute_contact_fractions,
    find_touching_polygons,
    is_merged_outline,
)
from mmfish.morphometry.silhouette import is_fish_shaped
from mmfish.structures import VISIBLE, Fish

if TYPE_CHECKING:
    from mmfish.shape import ShapeModel

FLAG_DESCRIPTIONS = {
    "cut": "It reaches the border of the image",
    "touching": "It touches another fish",
    "bent": "Its body is curved, so the straight-line length is too short",
    "in_parts": "Its outline consists of several polygons",
    "no_scale": "No scale was found for its image",
    "weak_scale": "The scale is too uncertain at its position",
    "hidden_point": "A keypoint that the measurement uses is hidden",
    "odd_shape": "Its keypoints or its outline do not have the shape of a fish",
    "unverified": "It may be no fish: a classifier rejects it, or its image is new to a mask model",
    "uncertain_outline": "Zero-shot models give it outlines of different lengths",
    "hidden_snout": "Its outline ends at its eye, so its snout is covered or turned",
    "unfamiliar": "Its image differs in brightness, color or texture from the training images",
    "interpolated": "It was not detected, and is interpolated from the frames before and after",
    "flipped": "Its head and tail were detected swapped, and were corrected",
    "doubtful_link": "It may be another fish than in the previous frame of its track",
    "jump": "Its position is discontinuous, as after a cut in the video",
    "occluded": "Another fish hides it, so it has that fish's position",
    "no_whole_frame": "No frame of its track shows it complete and straight",
    "aliased_beat": "The frame rate is too low for its tail beat, so no frequency is given",
    "head_unknown": "Neither keypoint names nor motion identify its head, so no heading is given",
    "weight_extrapolated": "Its size is outside the range that the weight law was fitted to",
    "no_weight_law": "There is no weight law for its species",
    "no_match": "It was not found in the other view of the stereo pair",
    "ambiguous_match": "Another fish or position in the other view matches it about as well",
    "steep": "It points too much towards or away from the cameras",
    "large_residual": "Its points in the two views disagree with the stereo calibration",
    "imprecise": "It is too small or too far away for a precise stereo length",
    "box_only": "It has only an upright box, which gives a range but no length",
    "short_track": "Its track has too few unflagged frames",
}
# These say nothing against the length, and excluding such fish would bias the length statistics.
INFORMATIONAL_FLAGS = frozenset(
    {
        "aliased_beat",
        "head_unknown",
        "doubtful_link",
        "unfamiliar",
        "jump",
        "weight_extrapolated",
        "no_weight_law",
    }
)

# Midline length over chord length above which a fish is bent: a circular arc of 40 degrees.
BENT_RATIO = 1.02
# The same for a length that follows the midline: an arc of 80 degrees. A fish that is curled more
# rarely lies in one plane.
CURLED_RATIO = 1.085
# Required clearance from the image border or a neighbor, as a fraction of the fish's length; chosen
# empirically. Keypoints lie inside the body's edge, so they need more than an outline.
OUTLINE_MARGIN, KEYPOINT_MARGIN = 0.005, 0.03
MIN_MARGIN_PX = 1.0

FlagColumns = dict[str, np.ndarray]  # flag name to (N,) bool


def parse_flags(cell: str) -> set[str]:
    """Return the lower-case flag names in a table cell."""
    return set(re.findall(r"[^\s,;]+", cell.casefold()))


def is_excluded(flags: Iterable[str]) -> bool:
    """Return whether a fish is excluded from summaries. Names that a user typed exclude it too."""
    return not INFORMATIONAL_FLAGS.issuperset(flags)


def compute_pose_flags(
    fish: Fish,
    midlines: np.ndarray,
    image_size: ArrayLike,
    shape: ShapeModel | None,
    measured_points: Sequence[int] = (),
) -> FlagColumns:
    """Compute the flags that need no neighbors, for fish that have keypoints or rotated boxes.

    Args:
        fish: N fish, from any number of frames.
        midlines: (N, M, 2) from tail to head.
        image_size: (2,) or (N, 2) width and height.
        shape: The shape model of the keypoints, or None if there are none.
        measured_points: Indices of keypoints that are measured, besides the head and the tail.

    Returns:
        "hidden_point", "odd_shape", "bent" and "cut".
    """
    flags = dict.fromkeys(("hidden_point", "odd_shape"), np.zeros(len(fish), bool))
    if shape:
        indices = np.array([shape.skeleton.head, shape.skeleton.tail, *measured_points])
        flags["hidden_point"] = flag_hidden_point(fish.visibility[:, indices])
        flags["odd_shape"] = shape.is_outlier(fish.keypoints)
    flags["bent"] = flag_bent(midlines)
    points = np.concatenate([fish.keypoints, midlines[:, [0, -1]]], axis=1)
    flags["cut"] = flag_cut(points, _compute_lengths(midlines), image_size)
    return flags


def compute_outline_flags(
    outlines: Sequence[np.ndarray],
    midlines: np.ndarray,
    image_size: ArrayLike,
    are_instances: bool = False,
) -> FlagColumns:
    """Compute the flags of the outlined fish of one frame.

    Args:
        outlines: N polygons, each (P, 2).
        midlines: (N, M, 2) from tail to head.
        image_size: (2,) width and height.
        are_instances: Each outline was labeled as one fish, and is not a blob of a mask.

    Returns:
        "odd_shape", "bent", "cut" and "touching".
    """
    lengths = _compute_lengths(midlines)
    corners = np.array([[outline.min(axis=0), outline.max(axis=0)] for outline in outlines])
    has_contact = find_touching_polygons(
        outlines, _compute_margins(lengths, OUTLINE_MARGIN).tolist()
    )
    for index in np.flatnonzero(~has_contact).tolist():
        has_contact[index] = is_merged_outline(outlines[index], are_instances)
    is_odd = ~np.array(list(map(is_fish_shaped, outlines, midlines)))
    return {
        "odd_shape": is_odd & ~has_contact,  # a blob of several fish has its own flag
        "bent": flag_bent(midlines),
        "cut": flag_cut(corners, lengths, image_size, OUTLINE_MARGIN),
        "touching": has_contact,
    }


def flag_touching(midlines: np.ndarray) -> np.ndarray:
    """Return (N,) true for the fish of one frame whose (N, M, 2) midline is close to another."""
    return compute_contact_fractions(to_complex(midlines), _compute_lengths(midlines)) > 0


def flag_cut(
    points: np.ndarray,
    lengths: np.ndarray,
    image_size: ArrayLike,
    margin_fraction: float = KEYPOINT_MARGIN,
) -> np.ndarray:
    """Return (N,) true for fish with a point near the image border or outside it.

    Args:
        points: (N, P, 2); NaN is ignored.
        lengths: (N,) in pixels.
        image_size: (2,) or (N, 2) width and height; NaN if unknown.
        margin_fraction: The required clearance, as a fraction of the length.
    """
    margins = _compute_margins(lengths, margin_fraction)[:, None, None]
    limits = np.reshape(image_size, (-1, 1, 2)) - margins
    return ((points < margins) | (points > limits)).any(axis=(1, 2))


def flag_hidden_point(visibility: np.ndarray) -> np.ndarray:
    """Return (N,) true where a row of the (N, P) visibility codes is not all VISIBLE."""
    return (visibility != VISIBLE).any(axis=1)


def flag_bent(midlines: np.ndarray, max_ratio: float = BENT_RATIO) -> np.ndarray:
    """Return (N,) true for (N, M, 2) midlines longer than `max_ratio` times their chord."""
    return _compute_lengths(midlines) > max_ratio * _compute_lengths(midlines[:, [0, -1]])


def _compute_lengths(polylines: np.ndarray) -> np.ndarray:
    return np.abs(np.diff(to_complex(polylines))).sum(axis=1)


def _compute_margins(lengths: np.ndarray, fraction: float) -> np.ndarray:
    return np.fmax(MIN_MARGIN_PX, fraction * lengths)
