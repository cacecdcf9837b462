"""The time, entries and latency of one track in one zone."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mmfish.tracking.analysis.rows import apply_hysteresis, flag_onsets
from mmfish.tracking.regions import compute_signed_distances

# Body lengths by which a fish must leave a zone before it can enter again. Five times the position
# noise of a good model, so that a fish that rests on the edge enters once.
EXIT_MARGIN = 0.1


class ZoneVisits:
    def __init__(self, polygons: Sequence[np.ndarray]) -> None:
        self._polygons, self._is_inside = polygons, False
        self.time_inside, self.entry_count, self.first_time = 0.0, 0, math.nan

    def add_rows(self, rows: np.ndarray) -> None:
        """Add the next (N,) ROW records of the track."""
        distances = np.max([compute_signed_distances(p, rows["center"]) for p in self._polygons], 0)
        is_inside, has_left = distances >= 0, distances < -EXIT_MARGIN * rows["length"]
        states = apply_hysteresis(is_inside, has_left, self._is_inside)
        if is_inside.any() and not self.entry_count:
            self.first_time = float(rows["time"][is_inside.argmax()])
        self.time_inside += float(rows["duration"][is_inside].sum())
        self.entry_count += int(flag_onsets(states).sum())
        self._is_inside = states[-1]
