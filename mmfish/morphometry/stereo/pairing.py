"""Pairs the fish of two views in one linear assignment."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mmfish.geometry.assignment import solve_assignment
from mmfish.morphometry.species import is_unknown_species
from mmfish.morphometry.stereo.bodies import (
    BOX,
    KEYPOINTS,
    TWO_POINTS,
    Bodies,
    compute_chords,
)
from mmfish.morphometry.stereo.geometry import EpipolarGeometry, EpipolarImage
from mmfish.morphometry.stereo.patches import describe_bodies

# Costs are negative log-likelihoods. All values were chosen empirically.
_EPIPOLAR_DEVIATION, _MIN_EPIPOLAR_DEVIATION_PX = 0.04, 2.0  # the first in body lengths
_ANGLE_SCALE_DEG = 60.0  # a body angle that costs 1; wrong pairs tend to be steep
_APPEARANCE_COST = 5.0  # per unit of 1 - correlation
_SPECIES_COST = 3.0  # of two different species
_UNPAIRED_COST = 12.0  # of leaving a fish of each view without a partner
_MIN_MARGIN = 1.0  # by which the assignment must get worse without a pair
_MAX_FRAME_DISPLACEMENT = 0.4  # between consecutive frames, in body lengths

ImagePair = tuple[EpipolarImage, EpipolarImage]


@dataclass
class Pairing:
    """P pairs of fish."""

    left_rows: np.ndarray  # (P,)
    right_rows: np.ndarray  # (P,)
    is_reversed: np.ndarray  # (P,) the right midline runs the other way
    is_ambiguous: np.ndarray  # (P,)


def pair_bodies(
    geometry: EpipolarGeometry,
    left: Bodies,
    right: Bodies,
    images: ImagePair | None,
    right_image_midlines: np.ndarray,
) -> Pairing:
    """Pair fish by epipolar geometry, body angle, species and appearance.

    Args:
        geometry: The rig.
        left: In epipolar coordinates.
        right: In epipolar coordinates, at the time of the left frame.
        images: The two views; None pairs without appearance.
        right_image_midlines: (N, M, 2) where the right fish are in their image.
    """
    if not (len(left) and len(right)):
        return Pairing(np.empty(0, int), np.empty(0, int), np.empty(0, bool), np.empty(0, bool))
    has_head = all(set(bodies.kinds) <= {KEYPOINTS, TWO_POINTS} for bodies in (left, right))
    directions = [np.s_[:, :]] if has_head else [np.s_[:, :], np.s_[:, ::-1]]
    costs = np.array(
        [
            _compute_geometric_costs(geometry, left, replace(right, midlines=right.midlines[order]))
            for order in directions
        ]
    )
    if images:
        descriptors = describe_bodies(images[0], left.midlines, left.half_widths)
        for index, order in enumerate(directions):
            others = describe_bodies(images[1], right_image_midlines[order], right.half_widths)
            costs[index] += _APPEARANCE_COST * (1 - descriptors @ others.T)
    is_different = left.species[:, None] != right.species
    if is_different.any():
        is_named = [[not is_unknown_species(name) for name in b.species] for b in (left, right)]
        costs += _SPECIES_COST * (is_different & np.outer(is_named[0], is_named[1]))
    gains = np.fmax(_UNPAIRED_COST - costs.min(axis=0), 0)
    rows, columns = solve_assignment(gains)
    is_reversed = costs[:, rows, columns].argmin(axis=0) == 1
    return Pairing(rows, columns, is_reversed, _find_ambiguous_pairs(gains, rows, columns))


def compute_epipolar_costs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return (L, R) half the mean squared standardized difference in v of two sets of midlines."""
    points = np.s_[:, :: left.shape[1] // 2, 1]  # tail, middle and head
    lengths = (compute_chords(left)[:, None] + compute_chords(right)) / 2
    deviations = np.maximum(_EPIPOLAR_DEVIATION * lengths, _MIN_EPIPOLAR_DEVIATION_PX)
    return ((left[points][:, None] - right[points]) ** 2).mean(axis=2) / (2 * deviations**2)


def match_frames(midlines: np.ndarray, neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Follow (N, M, 2) midlines into an adjacent frame.

    Returns:
        The (P,) rows that were found among `neighbors`, and their (P, M, 2) displacements.
    """
    ends = np.s_[:, [0, -1]]
    distances = np.linalg.norm(midlines[ends][:, None] - neighbors[ends], axis=3).mean(axis=2)
    gains = _MAX_FRAME_DISPLACEMENT - distances / compute_chords(midlines)[:, None]
    rows, columns = solve_assignment(gains)
    return rows, neighbors[columns] - midlines[rows]


def _compute_geometric_costs(geometry: EpipolarGeometry, left: Bodies, right: Bodies) -> np.ndarray:
    ends = geometry.triangulate(left.midlines[:, None, [0, -1]], right.midlines[:, [0, -1]])
    angles = geometry.compute_ranges_and_angles(ends)[1]
    costs = compute_epipolar_costs(left.midlines, right.midlines) + (angles / _ANGLE_SCALE_DEG) ** 4
    # The ends of an upright box are not points of the fish, so only its center is compared.
    if (is_box := (left.kinds == BOX)[:, None] | (right.kinds == BOX)).any():
        offsets = left.midlines.mean(axis=1)[:, None] - right.midlines.mean(axis=1)
        lengths = compute_chords(left.midlines)[:, None]
        box_costs = (offsets[..., 1] / (2 * _EPIPOLAR_DEVIATION * lengths)) ** 2 / 2
        box_costs += (np.log(lengths / compute_chords(right.midlines)) / 0.3) ** 2 / 2
        costs = np.where(is_box, np.where(offsets[..., 0] > 0, box_costs, np.inf), costs)
    return np.where(np.isnan(costs), np.inf, costs)


def _find_ambiguous_pairs(gains: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return (P,) true where the best assignment without a pair is almost as good."""
    total, margins = gains[rows, columns].sum(), []
    for row, column in zip(rows, columns, strict=True):
        reduced = gains.copy()
        reduced[row, column] = 0
        margins.append(total - reduced[solve_assignment(reduced)].sum())
    return np.array(margins) < _MIN_MARGIN
