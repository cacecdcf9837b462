"""MaxN and the mean count of one species, from the frames in which its tracks are present."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Presence(NamedTuple):
    """Consecutive frames of one track."""

    start: int  # the position of the first frame
    stop: int
    frame: int  # the index of the first frame
    time: float


def extend_presences(presences: list[Presence], rows: np.ndarray) -> None:
    """Add the next (N,) ROW records of a track to its `presences`."""
    for run in np.split(rows, np.flatnonzero(np.diff(rows["position"]) > 1) + 1):
        start, stop = int(run["position"][0]), int(run["position"][-1]) + 1
        if presences and presences[-1].stop == start:
            presences[-1] = presences[-1]._replace(stop=stop)
        else:
            presences.append(Presence(start, stop, int(run["frame"][0]), float(run["time"][0])))


def find_max_count(presences: list[Presence]) -> tuple[int, Presence]:
    """Return the most `presences` that overlap, and one that starts where that first happens."""
    presences = sorted(presences)
    starts, stops = np.array([presence[:2] for presence in presences]).T
    counts = np.arange(1, len(starts) + 1) - np.searchsorted(np.sort(stops), starts, "right")
    return int(counts.max()), presences[counts.argmax()]
