"""Distance, freezing, bursts and wall distance of one track, in time bins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mmfish.tracking.analysis.rows import ROW, apply_hysteresis, flag_onsets
from mmfish.tracking.analysis.settings import AnalysisSettings

MIN_FREEZING_SECONDS = 1.0  # a shorter pause is part of burst-and-coast swimming
BURST_END_FRACTION = 0.5  # of the burst speed; a burst ends below it, so that noise adds none
_MEASURES = ("speed_px", "speed_mm", "speed_bl", "wall_distance_px", "wall_distance_mm")
BEHAVIOR_COLUMNS = (
    *("bin_start_s", "bin_end_s", "tracked_s", "distance_px", "distance_mm"),
    *("speed_bl_s", "max_speed_px_s", "max_speed_mm_s", "max_speed_bl_s", "freezing_s", "bursts"),
    *("wall_distance_px", "wall_distance_mm"),
)


class _Bin:
    def __init__(self) -> None:
        self.duration, self.freezing_duration, self.burst_count = 0.0, 0.0, 0
        # For each of _MEASURES: its time integral, the time for which it is known, its maximum.
        self.integrals, self.durations = np.zeros((2, len(_MEASURES)))
        self.maxima = np.full(len(_MEASURES), np.nan)


class BehaviorBins:
    """Bins start at `origin`, in seconds."""

    def __init__(self, settings: AnalysisSettings, origin: float) -> None:
        self._settings, self._origin = settings, origin
        self._bins: dict[int, _Bin] = defaultdict(_Bin)
        self._is_bursting = self._is_freezing = False
        self._pause = np.zeros(0, ROW)  # the latest rows, while they are too few to be freezing
        self._last_position = -1

    def add_rows(self, rows: np.ndarray) -> None:
        """Add the next (N,) ROW records of the track."""
        speeds, threshold = rows["speed_bl"], self._settings.burst_speed
        has_ended = speeds < BURST_END_FRACTION * threshold
        states = apply_hysteresis(speeds > threshold, has_ended, self._is_bursting)
        self._is_bursting, is_onset = states[-1], flag_onsets(states)
        values = np.column_stack([rows[name] for name in _MEASURES])
        for item, span in self._iter_bins(rows):
            durations = rows["duration"][span]
            item.duration += durations.sum()
            item.burst_count += int(is_onset[span].sum())
            item.integrals += durations @ np.nan_to_num(values[span])
            item.durations += durations @ np.isfinite(values[span])
            item.maxima = np.fmax(item.maxima, np.fmax.reduce(values[span]))
        frozen = self._select_freezing_rows(rows)
        for item, span in self._iter_bins(frozen):
            item.freezing_duration += frozen["duration"][span].sum()

    def iter_cells(self) -> Iterator[list[float]]:
        """Yield BEHAVIOR_COLUMNS for each bin in which the fish was tracked."""
        size = self._settings.bin_seconds
        for index, item in self._bins.items():
            durations = np.where(item.durations > 0, item.durations, np.nan)
            distances = np.where(item.durations > 0, item.integrals, np.nan)[:2]
            _, _, speed, *wall_distances = item.integrals / durations
            start = self._origin + index * size
            events = (item.freezing_duration, item.burst_count) if speed >= 0 else (np.nan, np.nan)
            yield [
                *(start, start + size, item.duration, *distances),
                *(speed, *item.maxima[:3], *events, *wall_distances),
            ]

    def _iter_bins(self, rows: np.ndarray) -> Iterator[tuple[_Bin, slice]]:
        # The tables round times to 1e-6 s.
        indices = (rows["time"] - self._origin + 1e-6) // self._settings.bin_seconds
        for index, start, count in zip(
            *np.unique(indices, return_index=True, return_counts=True), strict=True
        ):
            yield self._bins[int(index)], slice(start, start + count)

    def _select_freezing_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows, also from earlier calls, that are now known to be in a long pause."""
        is_adjacent = np.diff(rows["position"], prepend=self._last_position) == 1
        is_adjacent = np.append(np.ones(len(self._pause), bool), is_adjacent)
        self._last_position, rows = rows["position"][-1], np.concatenate([self._pause, rows])
        is_still = rows["speed_bl"] < self._settings.freezing_speed
        run_indices = np.cumsum(~(is_still & is_adjacent))  # 0 continues the previous call's run
        run_durations = np.bincount(run_indices, rows["duration"] * is_still)
        is_long = run_durations > MIN_FREEZING_SECONDS - 1e-3
        is_long[0] |= self._is_freezing
        is_freezing = is_still & is_long[run_indices]
        self._is_freezing = is_freezing[-1]
        self._pause = rows[is_still & ~is_freezing & (run_indices == run_indices[-1])]
        return rows[is_freezing]
