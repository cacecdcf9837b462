"""Runs a keypoint detector on further pyramid levels, where the fish's sizes call for them.

A detector is accurate over about a threefold range of lengths. It still responds to a smaller or a
larger fish, with a length at the end of that range, which starts the search of the next level.
"""

from collections.abc import Callable

import numpy as np

from mmfish.geometry.points import to_xy
from mmfish.inference.candidates import Candidates
from mmfish.shape.keypoint_stats import MAX_SCALE, KeypointDatasetStats

# All chosen empirically. Lengths are body lengths in network pixels.
LEVEL_RATIO = 2  # between the scales of consecutive levels
MAX_LEVEL_COUNTS = 2, 4  # finer and coarser
MIN_LENGTH = 26  # a shorter fish calls for a finer level
MIN_LENGTH_FRACTION = 0.65  # of the training median, which lowers `MIN_LENGTH`
MAX_LENGTH_FACTOR = 1.25  # on the largest training fish; a longer one calls for a coarser level
TRIGGER_SCORES = 0.4, 0.2  # of a fish that calls for a finer level, and for a cheap coarser one
LEVEL_OVERLAP = 1.2  # both levels keep the fish within this factor of the limit between them
FINER_REGION_RADIUS = 256  # of the window around each short fish, in pixels of the finer level


def search_levels(
    detect: Callable[[float, np.ndarray | None], Candidates],
    prior: KeypointDatasetStats,
    scale: float,
    regions: np.ndarray | None,
) -> list[Candidates]:
    """Return the fish of each level that was searched, in image pixels.

    Args:
        detect: Searches the image at a resize factor, within (R, 4) regions or everywhere.
        prior: Provides the range of lengths that the detector was trained on.
        scale: The resize factor of the first level.
        regions: Of the first level.
    """
    median_length = prior.size * prior.body_length_ratio * prior.scale
    min_length = min(MIN_LENGTH, MIN_LENGTH_FRACTION * median_length)
    max_length = MAX_LENGTH_FACTOR * max(prior.largest * prior.scale, median_length)
    levels = {0: detect(scale, regions)}

    def compute_lengths(candidates: Candidates, level: int) -> np.ndarray:
        sizes = np.abs(prior.shape.linear_fitter(candidates.points).axes)
        return sizes * (prior.body_length_ratio * scale / LEVEL_RATIO**level)

    def compute_excess(candidates: Candidates, level: int, step: int) -> np.ndarray:
        """Return (N,) factors by which the fish are too long (`step` 1) or too short (-1)."""
        lengths = compute_lengths(candidates, level)
        return lengths / max_length if step > 0 else min_length / lengths

    if all(min_length <= length <= max_length for length in compute_lengths(levels[0], 0).tolist()):
        return [levels[0]]

    for step, level_count, min_score in zip((-1, 1), MAX_LEVEL_COUNTS, TRIGGER_SCORES, strict=True):
        for level in range(0, step * level_count, step):
            candidates, next_scale = levels[level], scale / LEVEL_RATIO ** (level + step)
            excess = compute_excess(candidates, level, step)
            is_trigger = (excess > 1) & (candidates.scores >= min_score)
            if not is_trigger.any() or next_scale > MAX_SCALE:
                break
            next_regions = None
            if step < 0:
                centers = np.tile(to_xy(candidates.points[is_trigger].mean(axis=1)), 2)
                next_regions = centers + FINER_REGION_RADIUS / next_scale * np.array([-1, -1, 1, 1])
            found = detect(next_scale, next_regions)
            levels[level] = candidates.select_rows(excess < LEVEL_OVERLAP)
            levels[level + step] = found.select_rows(
                compute_excess(found, level, step) * LEVEL_OVERLAP > 1
            )
    return list(levels.values())
