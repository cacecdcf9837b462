"""Interpolates one track over short gaps and over brief swaps of head and tail."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mmfish.geometry.points import to_complex, to_xy
from mmfish.structures import HIDDEN, UNLABELED, Fish
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.midlines import compute_directions, flag_oriented

# Chosen empirically. Each has a minimum in frames, for low frame rates.
MAX_GAP_SECONDS, MIN_GAP_FRAMES = 1.0, 10  # the longest gap that is interpolated
MAX_SWAP_SECONDS, MIN_SWAP_FRAMES = 0.5, 12  # a longer reversal is left to `correct_reversals`


def interpolate_gaps(
    fish: Fish,
    midlines: np.ndarray,
    positions: np.ndarray,
    times: np.ndarray,
    sequence: SequenceInfo,
) -> tuple[Fish, np.ndarray, np.ndarray]:
    """Fill the short gaps of one track, and replace its briefly reversed poses.

    Args:
        fish: The N detections of the track.
        midlines: Complex (N, S).
        positions: (N,) increasing indices into `times`.
        times: (T,) the time of every frame.

    Returns:
        The M detected and interpolated fish, their (M,) positions, and (M,) true where reversed.
    """
    frames = times[positions] / sequence.frame_interval
    directions = np.where(flag_oriented(fish), compute_directions(midlines), 0)
    max_swap = sequence.count_frames(MAX_SWAP_SECONDS, MIN_SWAP_FRAMES)
    is_flipped = _find_brief_swaps(directions, frames, max_swap)
    is_short_gap = np.diff(frames) <= sequence.count_frames(MAX_GAP_SECONDS, MIN_GAP_FRAMES) + 0.5
    filled = np.arange(positions[0], positions[-1] + 1)
    previous = np.searchsorted(positions, filled, "right") - 1
    is_kept = (positions[previous] == filled) | np.append(is_short_gap, False)[previous]
    filled, previous = filled[is_kept], previous[is_kept]
    if len(filled) == len(positions) and not is_flipped.any():
        return fish, positions, is_flipped

    valid_rows = np.flatnonzero(~is_flipped)
    steps = np.interp(times[filled], times[positions[valid_rows]], np.arange(len(valid_rows)))
    before, after = valid_rows[steps.astype(int)], valid_rows[np.ceil(steps).astype(int)]
    fractions, is_detected = steps % 1, positions[previous] == filled
    # A reversed detection keeps its position, and takes the pose of the frames around it.
    centers = midlines[:, [0, -1]].mean(axis=1)
    expected = centers[before] + fractions * (centers[after] - centers[before])
    offsets = np.where(is_detected, centers[previous] - expected, 0)
    result = _interpolate_fish(fish[before], fish[after], fractions, offsets)
    result.scores = np.where(is_detected, fish.scores[previous], np.nan)
    is_estimated = ~is_detected | is_flipped[previous]
    result.visibility[is_estimated] = np.where(
        np.isfinite(result.keypoints[is_estimated, :, 0]), HIDDEN, UNLABELED
    )
    return result, filled, is_detected & is_flipped[previous]


def _find_brief_swaps(directions: np.ndarray, frames: np.ndarray, max_length: int) -> np.ndarray:
    """Return (N,) true for runs of up to `max_length` reversed unit `directions`.

    The Viterbi algorithm minimizes abrupt heading changes plus the number of flipped rows.
    """
    cosines = (directions[1:] * directions[:-1].conj()).real
    if (cosines >= 0).all():
        return np.zeros(len(directions), bool)
    # The cost decreases over a gap, in which the fish may have turned.
    switch_costs = (max_length + 1) / 2 * cosines / np.maximum(np.diff(frames) / 4, 1)
    kept_cost, flipped_cost, switches = 0.0, 1.0, []
    for cost in switch_costs.tolist():
        switches.append((flipped_cost + cost < kept_cost, kept_cost + cost < flipped_cost))
        kept_cost, flipped_cost = (
            min(kept_cost, flipped_cost + cost),
            min(flipped_cost, kept_cost + cost) + 1,
        )
    states = [flipped_cost < kept_cost]
    for switch in reversed(switches):
        states.append(states[-1] ^ switch[states[-1]])
    return np.array(states[::-1])


def _interpolate_fish(
    before: Fish, after: Fish, fractions: np.ndarray, offsets: np.ndarray
) -> Fish:
    def interpolate_values(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return start + ((end - start).T * fractions).T

    def interpolate_angles(start: np.ndarray, end: np.ndarray, period: int) -> np.ndarray:
        return start + fractions * ((end - start + period / 2) % period - period / 2)

    rotated_boxes = interpolate_values(before.rotated_boxes, after.rotated_boxes)
    rotated_boxes[:, :2] += to_xy(offsets)
    rotated_boxes[:, 4] = interpolate_angles(
        before.rotated_boxes[:, 4], after.rotated_boxes[:, 4], 180
    )
    keypoints = interpolate_values(before.keypoints, after.keypoints)
    return replace(
        before,
        keypoints=to_xy(to_complex(keypoints) + offsets[:, None]),
        boxes=interpolate_values(before.boxes, after.boxes) + np.tile(to_xy(offsets), 2),
        rotated_boxes=rotated_boxes,
        headings=interpolate_angles(before.headings, after.headings, 360) % 360,
    )
