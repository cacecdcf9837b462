"""The steps that a fish may have taken between two detections, with their costs."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mmfish.geometry.assignment import solve_assignment

NODE = np.dtype(
    [
        ("position", int),  # of the frame in the stream
        ("frame", float),  # the time, in median frame intervals
        ("row", int),  # in the frame's fish
        ("center", complex),
        ("velocity", complex),  # pixels per frame
        ("length", float),  # the diagonal of the box
        ("species", int),
        ("evidence", float),  # log odds that it is a fish
        ("is_at_border", bool),
        ("is_inbound", bool),  # moves away from the nearest border
    ]
)
# Distances are in body lengths.
MAX_FIRST_STEP, MAX_PREDICTION_ERROR = 1.5, 0.35  # of the matches that give velocities
SPECIES_DISTANCE = 0.3  # added there between different species
VELOCITY_GAIN = 0.4  # the weight of the latest step in a velocity
MAX_STEP_ERROR, TYPICAL_STEP_ERROR = 0.7, 0.12  # from the extrapolated position, after one frame
MAX_STEP_FRAMES, SKIP_COST = 3, 2.5  # any step may skip frames; the cost of each


class Steps(NamedTuple):
    sources: np.ndarray  # (S,) node indices
    targets: np.ndarray
    costs: np.ndarray  # negative log odds


def estimate_velocities(nodes: np.ndarray) -> np.ndarray:
    """Return (N,) velocities of NODE records in frame order, from a greedy matching."""
    centers, velocities = nodes["center"], np.full(len(nodes), np.nan, complex)
    for before, after in pairwise(_split_frames(nodes)):
        gap = nodes["frame"][after[0]] - nodes["frame"][before[0]]
        if gap > MAX_STEP_FRAMES:
            continue
        is_new = np.isnan(velocities[before])
        predicted = centers[before] + np.nan_to_num(velocities[before]) * gap
        errors = np.abs(predicted[:, None] - centers[after]) / nodes["length"][after]
        errors += SPECIES_DISTANCE * (nodes["species"][before, None] != nodes["species"][after])
        # The wide gate of a fish without a velocity must not outbid the others.
        margins = 1 - errors / np.where(is_new, MAX_FIRST_STEP, MAX_PREDICTION_ERROR)[:, None]
        rows, columns = solve_assignment(margins * np.where(is_new, 0.2, 1)[:, None])
        sources, targets = before[rows], after[columns]
        steps = (centers[targets] - centers[sources]) / gap
        velocities[sources] = np.where(is_new[rows], steps, velocities[sources])
        velocities[targets] = velocities[sources] + VELOCITY_GAIN * (steps - velocities[sources])
    return np.nan_to_num(velocities)


def list_steps(nodes: np.ndarray, max_gap: int) -> Steps:
    """List the short steps, and steps over up to `max_gap` frames where a fish has no short one."""
    frames = _split_frames(nodes)
    parts = [
        _score_steps(nodes, sources, np.concatenate(frames[index : index + MAX_STEP_FRAMES]))
        for index, sources in enumerate(frames[:-1], 1)
    ]
    sources, targets, _ = _concatenate_steps(parts)
    is_inside = ~nodes["is_at_border"]
    ends, starts = (np.setdiff1d(np.flatnonzero(is_inside), used) for used in (sources, targets))
    for group in np.array_split(ends, len(ends) // 100 + 1) if len(ends) else ():
        limits = nodes["frame"][group[[0, -1]]] + (0, max_gap + 1)
        nearby = starts[slice(*np.searchsorted(nodes["frame"][starts], limits))]
        parts.append(_score_steps(nodes, group, nearby, max_gap))
    return _concatenate_steps(parts)


def _score_steps(
    nodes: np.ndarray, sources: np.ndarray, targets: np.ndarray, max_gap: int = MAX_STEP_FRAMES
) -> Steps:
    before, after = nodes[sources][:, None], nodes[targets]
    gaps = after["frame"] - before["frame"]
    is_kept, gaps = (gaps > 0) & (gaps < max_gap + 0.5), gaps.clip(1e-3)
    offsets = after["center"] - before["center"]
    errors = np.abs(offsets - (before["velocity"] + after["velocity"]) / 2 * gaps)
    errors /= np.maximum(before["length"], after["length"])
    is_kept &= errors < MAX_STEP_ERROR * np.sqrt(np.maximum(gaps / MAX_STEP_FRAMES, 1))
    gaps = gaps.clip(1)
    # The negative log of a Student's t density, as in `mmfish.tracking.motion`.
    costs = 2.5 * np.log1p((errors / TYPICAL_STEP_ERROR) ** 2 / gaps / 3)
    costs += SKIP_COST * np.minimum(after["position"] - before["position"] - 1, MAX_STEP_FRAMES)
    rows, columns = np.nonzero(is_kept)
    return Steps(sources[rows], targets[columns], costs[is_kept])


def _concatenate_steps(parts: list[Steps]) -> Steps:
    empty = Steps(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    return Steps(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _split_frames(nodes: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(nodes["position"])) + 1)
