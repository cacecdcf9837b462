"""Runs the analyses on each track, and builds the rows of their tables.

Like the summaries, they use only the rows table, so a corrected table gives corrected results.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmfish.tracking.analysis.abundance import Presence, extend_presences, find_max_count
from mmfish.tracking.analysis.behavior import BEHAVIOR_COLUMNS, BehaviorBins
from mmfish.tracking.analysis.crossings import LineCrossings
from mmfish.tracking.analysis.rows import ROW
from mmfish.tracking.analysis.settings import AnalysisSettings
from mmfish.tracking.analysis.zones import ZoneVisits
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.interpolation import MAX_GAP_SECONDS, MIN_GAP_FRAMES
from mmfish.tracking.regions import select_regions
from mmfish.tracking.summaries import iter_track_indices, parse_flag_columns

TableRow = tuple[str, Sequence[Any]]  # the name of a table, and the cells of one row
INPUT_MEASURES = (
    *("x_px", "y_px", "length_px", "speed_px", "speed_mm", "speed_bl"),
    *("wall_distance_px", "wall_distance_mm"),
)


def list_analysis_columns(has_times: bool) -> dict[str, list[str]]:
    """Return the header of each table. Without times, "behavior" has no rows."""
    unit = "s" if has_times else "frames"
    track = ["track_id", "species", "arena"]
    return {
        "counts": [
            *("species", "max_n", "max_n_frame", "max_n_time_s", "mean_count", "tracks"),
            *("frames", "start_s", "end_s"),
        ],
        "behavior": [*track, *BEHAVIOR_COLUMNS],
        "zones": [
            "zone",
            *track,
            f"time_inside_{unit}",
            "entries",
            f"latency_{unit}",
            f"tracked_{unit}",
        ],
        "crossings": ["line", "track_id", "species", "time_s", "direction", "frame", "flags"],
        "lines": ["line", "species", "forward", "backward", "net"],
    }


@dataclass
class _Track:
    arena: str
    zones: dict[str, ZoneVisits]
    lines: dict[str, LineCrossings]
    bins: BehaviorBins
    presences: list[Presence] = field(default_factory=list)
    duration: float = 0.0


class TrackAnalyzer:
    """Keeps a small state for each unfinished track, and none of its rows."""

    def __init__(
        self, settings: AnalysisSettings, sequence: SequenceInfo, species: Sequence[str]
    ) -> None:
        self._settings, self._sequence = settings, sequence
        self._polygons: dict[str, dict[str, list[np.ndarray]]] = defaultdict(dict)  # by type, name
        for region in settings.regions:
            self._polygons[region.type].setdefault(region.name, []).append(np.array(region.points))
        self._tracks: dict[int, _Track] = {}
        self._presences: dict[str, list[Presence]] = {name: [] for name in species}
        self._track_counts: Counter[str] = Counter()
        self._crossing_counts: Counter[tuple[str, str, int]] = Counter()
        self._frame_count, self._first_time, self._last_time = 0, math.nan, math.nan

    def add_frames(
        self, times: np.ndarray, positions: np.ndarray, columns: Mapping[str, np.ndarray]
    ) -> None:
        """Add the next frames.

        Args:
            times: (T,) of every frame, with or without fish.
            positions: (N,) the index into `times` of each row.
            columns: The (N,) columns that `extract_columns` gives for INPUT_MEASURES.
        """
        # A frame lasts since the previous one, unless frames are missing from the recording.
        durations, interval = np.diff(times, prepend=self._last_time), self._sequence.frame_interval
        max_duration = interval * self._sequence.count_frames(MAX_GAP_SECONDS, MIN_GAP_FRAMES)
        durations[~(durations <= max_duration)] = interval
        if not self._frame_count:
            self._first_time = float(times[0])
        if len(positions):
            rows = np.zeros(len(positions), ROW)
            lengths = np.nan_to_num(columns["length_px"], nan=self._sequence.reference_length)
            values = {**columns, **parse_flag_columns(columns["flags"]), "length": lengths}
            values |= {"time": times[positions], "duration": durations[positions]}
            values["position"] = self._frame_count + positions
            values["center"] = columns["x_px"] + 1j * columns["y_px"]
            for name in ROW.names or ():
                rows[name] = values[name]
            for track_id, indices in iter_track_indices(columns):
                if track_id not in self._tracks:
                    self._tracks[track_id] = self._create_track(columns["arena"][indices[0]])
                self._add_rows(self._tracks[track_id], rows[indices])
        self._frame_count, self._last_time = self._frame_count + len(times), float(times[-1])

    def finish_tracks(self, species: Iterable[tuple[int, str]]) -> Iterator[TableRow]:
        """Yield the rows of the tracks with these ids, each of which has one species."""
        for track_id, name in species:
            track = self._tracks.pop(track_id)
            self._presences.setdefault(name, []).extend(track.presences)
            self._track_counts[name] += 1
            for cells in track.bins.iter_cells():
                yield "behavior", [track_id, name, track.arena, *cells]
            for zone, visits in track.zones.items():
                cells = [visits.time_inside, visits.entry_count, visits.first_time - self._origin]
                yield "zones", [zone, track_id, name, track.arena, *cells, track.duration]
            for line, crossings in track.lines.items():
                for frame, time, direction, is_doubtful in crossings.list_crossings():
                    self._crossing_counts[line, name, direction] += 1
                    seconds, flags = self._to_seconds(time), "doubtful_link" if is_doubtful else ""
                    yield "crossings", [line, track_id, name, seconds, direction, frame, flags]

    def iter_totals(self) -> Iterator[TableRow]:
        """Yield the rows that cover all finished tracks. An absent species has zeros."""
        window = self._frame_count, *map(self._to_seconds, (self._first_time, self._last_time))
        for name, presences in self._presences.items():
            maximum: tuple[int, int | None, float] = 0, None, math.nan
            if presences:
                count, first = find_max_count(presences)
                maximum = count, first.frame, self._to_seconds(first.time)
            mean = sum(stop - start for start, stop, *_ in presences) / self._frame_count
            yield "counts", [name, *maximum, mean, self._track_counts[name], *window]
        for line in select_regions(self._settings.regions, "line"):
            for name in self._presences:
                forward, backward = (self._crossing_counts[line.name, name, d] for d in (1, -1))
                yield "lines", [line.name, name, forward, backward, forward - backward]

    @property
    def _origin(self) -> float:
        """The time from which bins and latencies are measured."""
        return self._first_time if self._settings.start is None else self._settings.start

    def _to_seconds(self, time: float) -> float:
        return time if self._sequence.has_times else math.nan

    def _create_track(self, arena: str) -> _Track:
        """A track is analyzed only for the zones and lines that reach its arena's bounds."""
        low, high = np.full(2, -np.inf), np.full(2, np.inf)
        if arena in self._polygons["arena"]:
            [points] = self._polygons["arena"][arena]
            low, high = points.min(axis=0), points.max(axis=0)

        def iter_regions(region_type: str) -> Iterator[tuple[str, list[np.ndarray]]]:
            for name, polygons in self._polygons[region_type].items():
                if near := [p for p in polygons if ((p.max(0) > low) & (p.min(0) < high)).all()]:
                    yield name, near

        zones = {name: ZoneVisits(polygons) for name, polygons in iter_regions("zone")}
        lines = {name: LineCrossings(points) for name, [points] in iter_regions("line")}
        return _Track(arena, zones, lines, BehaviorBins(self._settings, self._origin))

    def _add_rows(self, track: _Track, rows: np.ndarray) -> None:
        track.duration += float(rows["duration"].sum())
        extend_presences(track.presences, rows)
        if self._sequence.has_times:
            track.bins.add_rows(rows)
        rows = rows[np.isfinite(rows["center"])]  # a user may have cleared a position
        analyses: list[ZoneVisits | LineCrossings] = [*track.zones.values(), *track.lines.values()]
        for analysis in analyses if len(rows) else ():
            analysis.add_rows(rows)
