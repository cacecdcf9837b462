"""Estimates the time offset between two videos from the fish in them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from mmfish.morphometry.calibration.frame_pairs import FramePair, pair_times
from mmfish.morphometry.stereo.pairing import compute_epipolar_costs, match_frames
from mmfish.structures import sample_evenly

# All chosen empirically.
_COARSE_PROBE_COUNT, _FINE_PROBE_COUNT = 12, 60  # left frames that are compared at each offset
_MIN_OVERLAP = 0.4  # the fraction of the probes that an offset must pair with a right frame
_PEAK_RADIUS_S = 0.5  # offsets further than this from the best are its rivals
_MIN_SCORE = 0.4  # about the fraction of the left fish that have a partner
_MAX_RIVAL_RATIO = 0.8  # of a rival's score to the best


def estimate_time_offset(
    times: Sequence[np.ndarray], midlines: Sequence[Sequence[np.ndarray]], period: float
) -> float | None:
    """Find the offset at which the most fish lie on each other's epipolar lines.

    Args:
        times: The ascending seconds of the left frames, and of the right frames.
        midlines: For each side and frame, (N, M, 2) epipolar coordinates.
        period: The duration of a right frame.

    Returns:
        The seconds by which an event is later in the right video, to a fraction of a frame. None
        if no offset stands out, as when there are few fish or they do not cross epipolar lines.
    """
    left_frames, right_frames = midlines
    occupied = np.flatnonzero([len(frame) for frame in left_frames])

    @cache
    def follow_fish(nearest: int, neighbor: int) -> tuple[np.ndarray, np.ndarray]:
        rows, displacements = match_frames(right_frames[nearest], right_frames[neighbor])
        return right_frames[nearest][rows], displacements

    def score_pair(left: np.ndarray, pair: FramePair, is_interpolated: bool) -> float:
        right = right_frames[pair.nearest]
        if is_interpolated:
            right, displacements = follow_fish(pair.nearest, pair.neighbor)
            right = right + pair.weight * displacements
        costs = compute_epipolar_costs(left, right).min(axis=1, initial=np.inf)
        return float(np.exp(-costs).mean())

    def score_offset(offset: float, probes: np.ndarray, is_interpolated: bool) -> float:
        pairs = pair_times(times[0][probes] + offset, times[1], period)
        scores = [
            score_pair(left_frames[probe], pair, is_interpolated)
            for probe, pair in zip(probes, pairs, strict=True)
            if pair
        ]
        return float(np.mean(scores)) if len(scores) >= _MIN_OVERLAP * len(probes) else 0.0

    if len(occupied) < _COARSE_PROBE_COUNT:
        return None
    probes = occupied[sample_evenly(len(occupied), _COARSE_PROBE_COUNT)]
    first, last = times[1][[0, -1]] - times[0][probes[[-1, 0]]]
    offsets = np.arange(np.floor(first / period), np.ceil(last / period) + 1) * period
    scores = np.array([score_offset(offset, probes, False) for offset in offsets])
    best = offsets[scores.argmax()]
    rivals = scores[np.abs(offsets - best) > _PEAK_RADIUS_S]
    if (
        scores.max() < _MIN_SCORE
        or not rivals.any()
        or rivals.max() >= _MAX_RIVAL_RATIO * scores.max()
    ):
        return None

    # Interpolation averages the noise of two frames, which favors offsets of half a frame. A
    # parabola through scores one frame apart has the same interpolation in each, and no such bias.
    shifted = times[0][occupied] + best
    inner = occupied[(shifted > times[1][0] + 3 * period) & (shifted < times[1][-1] - 3 * period)]
    probes = inner[sample_evenly(len(inner), _FINE_PROBE_COUNT)] if len(inner) else probes
    for _ in range(3):
        before, at, after = (score_offset(best + k * period, probes, True) for k in (-1, 0, 1))
        if (curvature := 2 * at - before - after) > 0:
            best += period * np.clip((after - before) / (2 * curvature), -1, 1)
    return float(best)
