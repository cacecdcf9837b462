"""Per-track and per-frame summaries, computed from the rows table alone.

`track` streams its rows through `TrackStatsAccumulator`, and `summarize_tracks` passes it a whole
table, so a corrected table gives corrected summaries by the same rules.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.morphometry.flags import is_excluded, parse_flags
from mmfish.tracking.frame_detections import DEFAULT_FPS
from mmfish.tracking.interpolation import MAX_GAP_SECONDS, MIN_GAP_FRAMES

if TYPE_CHECKING:
    import pandas as pd

# A beat found in a smaller fraction of a track's rows is not reported. Chosen empirically: on
# rendered fish with noisy keypoints, one found in 17% of the rows was within 2% of the true value.
MIN_TAIL_BEAT_FRACTION = 0.15

MEAN_MEASURES = ("speed_px", "speed_bl", "speed_mm", "turn", "bend")
RATE_MEASURES = (*MEAN_MEASURES, "tail_beat")
TRACK_FIELDS = (
    *("track_id", "species", "first_frame", "last_frame", "frames", "duration"),
    *("length_px", "length_mm", "length_frames", "distance_px", "distance_mm"),
    *RATE_MEASURES,
    *("flags", "doubtful_links", "arena"),
)
GROUP_FIELDS = ("count", "polarisation", *(f"nearest_neighbour_{u}" for u in ("px", "bl", "mm")))
_INPUT_MEASURES = ("length_px", "length_mm", *RATE_MEASURES)
_TESTED_FLAGS = (
    "interpolated",
    "cut",
    "aliased_beat",
    "head_unknown",
    "doubtful_link",
    "jump",
    "flipped",
    "occluded",
)

Columns = dict[str, np.ndarray]


def get_column_name(field: str, has_times: bool) -> str:
    """Return the table header of a field, with its unit of time or angle."""
    time_unit = "s" if has_times else "frame"
    if field.startswith("speed_"):
        return f"{field}_{time_unit}"
    return {
        "angle": "angle_deg",
        "bend": "bend_deg",
        "turn": f"turn_deg_{time_unit}",
        "tail_beat": "tail_beat_hz" if has_times else "tail_beat_per_frame",
        "duration": "duration_s" if has_times else "duration_frames",
    }.get(field, field)


def summarize_tracks(rows: pd.DataFrame, is_edited: bool = False) -> pd.DataFrame:
    """Summarize each track of a rows table.

    Args:
        rows: A row per fish and frame, in any order, with the columns that `track` writes. Only
            `track_id` and `frame` are required.
        is_edited: The lengths may have been corrected. Speeds in body lengths, which `track`
            derived from the original lengths, are then computed again from each track's length.

    Returns:
        A row per track, sorted by `track_id`, with the columns of OUT.fish.csv.
    """
    import pandas as pd

    rate_columns = {get_column_name(name, True) for name in RATE_MEASURES} - {"bend_deg"}
    has_time_column = len(rows) > 0 and bool(np.isfinite(_get_numbers(rows, "time_s")).all())
    has_times = has_time_column or not rate_columns.isdisjoint(rows.columns)
    accumulator = TrackStatsAccumulator(has_times)
    accumulator.add_rows(extract_columns(rows, _INPUT_MEASURES, has_times))
    summaries = accumulator.pop_summaries()
    for summary in summaries:
        if is_edited and math.isfinite(speed := summary["speed_px"] / summary["length_px"]):
            summary["speed_bl"] = speed
    header = [get_column_name(field, has_times) for field in TRACK_FIELDS]
    return pd.DataFrame([list(row.values()) for row in summaries], columns=header)


def extract_columns(rows: pd.DataFrame, measures: Sequence[str], has_times: bool) -> Columns:
    """Return the keys, the text and `measures` of a rows table by field name; empty if absent."""
    columns = {"track_id": rows["track_id"].to_numpy(), "frame": rows["frame"].to_numpy()}
    columns["time"] = _get_numbers(rows, "time_s" if has_times else "frame")
    for field in measures:
        columns[field] = _get_numbers(rows, get_column_name(field, has_times))
    for name in ("species", "arena", "flags"):
        texts = rows[name].astype(object).fillna("") if name in rows else [""] * len(rows)
        columns[name] = np.asarray(texts, object)
    return columns


def parse_flag_columns(cells: np.ndarray) -> Columns:
    """Return (N,) booleans for "excluded" and for the flags that summaries depend on."""
    texts = cells.tolist()
    codes = {cell: code for code, cell in enumerate(set(texts))}
    tests = np.array([_test_flags(cell) for cell in codes], bool)
    tests = tests.reshape(-1, 1 + len(_TESTED_FLAGS))[[codes[cell] for cell in texts]]
    return dict(zip(("excluded", *_TESTED_FLAGS), tests.T, strict=True))


def iter_track_indices(rows: Mapping[str, np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each `track_id` with the indices of its rows, in the order of `frame`."""
    order = np.lexsort((rows["frame"], rows["track_id"]))
    track_ids, starts = np.unique(rows["track_id"][order], return_index=True)
    return zip(track_ids.tolist(), np.split(order, starts)[1:], strict=True)


def summarize_frames(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` and GROUP_FIELDS for each frame of a rows table that has fish."""
    import pandas as pd

    frames, positions = np.unique(rows["frame"].to_numpy(), return_inverse=True)
    columns = {name: _get_numbers(rows, name) for name in ("x_px", "y_px", "x_mm", "y_mm")}
    columns["angle"] = _get_numbers(rows, "angle_deg")
    lengths = pd.Series(_get_numbers(rows, "length_px"))
    if "track_id" in rows:
        lengths = lengths.groupby(rows["track_id"].to_numpy()).transform("median")
    columns["body_length"] = lengths.to_numpy()
    return pd.DataFrame({"frame": frames, **compute_group_stats(columns, positions, len(frames))})


def compute_group_stats(rows: Columns, positions: np.ndarray, frame_count: int) -> Columns:
    """Compute GROUP_FIELDS. Polarisation is the length of the mean unit heading.

    Args:
        rows: (N,) columns x_px, y_px, x_mm, y_mm, angle (degrees) and body_length (pixels).
        positions: (N,) the frame of each row, from 0 to `frame_count` - 1.

    Returns:
        (`frame_count`,) columns; NaN where fewer than two fish have a value.
    """
    from scipy.spatial import KDTree

    def compute_means(values: np.ndarray) -> np.ndarray:
        is_finite = np.isfinite(values)
        counts = np.bincount(positions[is_finite], minlength=frame_count)
        sums = np.bincount(positions[is_finite], values[is_finite], frame_count)
        return sums / np.where(counts > 1, counts, np.nan)

    angles = np.radians(rows["angle"])
    stats = {"count": np.bincount(positions, minlength=frame_count)}
    stats["polarisation"] = np.hypot(compute_means(np.cos(angles)), compute_means(np.sin(angles)))
    for unit in ("px", "mm"):
        points = np.column_stack([rows[f"x_{unit}"], rows[f"y_{unit}"], positions])
        is_finite, distances = np.isfinite(points).all(axis=1), np.full(len(points), np.nan)
        if len(points := points[is_finite]):
            # One tree holds all frames, further apart on a third axis than any two fish are.
            max_distance = 2 * np.ptp(points[:, :2], axis=0).max() + 1
            points[:, 2] *= 2 * max_distance
            tree = KDTree(points, balanced_tree=False)
            nearest, _ = tree.query(points, [2], distance_upper_bound=max_distance)
            distances[is_finite] = nearest[:, 0]
        stats[f"nearest_neighbour_{unit}"] = compute_means(distances)
    body_lengths = compute_means(rows["body_length"])
    stats["nearest_neighbour_bl"] = stats["nearest_neighbour_px"] / body_lengths
    return {field: stats[field] for field in GROUP_FIELDS}


def _get_numbers(rows: pd.DataFrame, name: str) -> np.ndarray:
    return rows[name].to_numpy(float) if name in rows else np.full(len(rows), np.nan)


class TrackStatsAccumulator:
    """Summarizes tracks from consecutive parts of a rows table, without keeping the rows."""

    def __init__(self, has_times: bool) -> None:
        self._max_gap = MAX_GAP_SECONDS if has_times else MAX_GAP_SECONDS * DEFAULT_FPS
        self._tracks: dict[int, _TrackStats] = {}
        self.track_count = 0

    def add_rows(self, rows: Mapping[str, np.ndarray]) -> None:
        """Add the (N,) columns that `extract_columns` gives for the lengths and RATE_MEASURES."""
        columns = {**rows, **parse_flag_columns(rows["flags"])}
        for track_id, indices in iter_track_indices(columns):
            track_rows = {name: column[indices] for name, column in columns.items()}
            if track_id not in self._tracks:
                self._tracks[track_id] = _TrackStats(track_rows, self._max_gap)
                self.track_count += 1
            self._tracks[track_id].add_rows(track_rows)

    def pop_summaries(self, before: float = math.inf) -> list[dict[str, Any]]:
        """Remove the tracks that ended before a time, and return their TRACK_FIELDS."""
        track_ids = [key for key, stats in self._tracks.items() if not stats.last_time >= before]
        summaries = (
            {"track_id": key, **self._tracks.pop(key).compute_summary()}
            for key in sorted(track_ids)
        )
        return [{field: summary[field] for field in TRACK_FIELDS} for summary in summaries]


@lru_cache(maxsize=1024)
def _test_flags(cell: str) -> tuple[bool, ...]:
    flags = parse_flags(cell)
    return is_excluded(flags), *(name in flags for name in _TESTED_FLAGS)


class _Histogram:
    """Counts of positive values. Table cells are rounded, so few distinct values exist."""

    def __init__(self) -> None:
        self._values, self._counts = np.zeros(0), np.zeros(0)
        self._unsorted: list[np.ndarray] = []
        self.count = 0

    def add_values(self, values: np.ndarray) -> None:
        values = values[values > 0]
        if len(values):
            self._unsorted.append(values)
            self.count += len(values)
        if len(self._unsorted) >= 16:  # amortizes the sort
            self._merge_values()

    def compute_median(self) -> float:
        """Return the lower median, or NaN if there are no values."""
        if not self.count:
            return math.nan
        self._merge_values()
        return float(self._values[np.searchsorted(self._counts.cumsum(), self.count / 2)])

    def _merge_values(self) -> None:
        values = np.concatenate([self._values, *self._unsorted])
        counts = np.concatenate([self._counts, np.ones(len(values) - len(self._counts))])
        self._values, indices = np.unique(values, return_inverse=True)
        self._counts, self._unsorted = np.bincount(indices, counts), []


class _TrackStats:
    def __init__(self, first_rows: Columns, max_gap: float) -> None:
        self._first_frame, self._first_time = first_rows["frame"][0], first_rows["time"][0]
        self._max_gap, self._min_step, self._arena = max_gap, math.inf, first_rows["arena"][0]
        self._species: Counter[str] = Counter()
        self._histograms: dict[str, _Histogram] = defaultdict(_Histogram)
        self._counts: Counter[str] = Counter()
        # Per measure in MEAN_MEASURES: the time integrals over all rows and over the valid rows,
        # and the valid time.
        self._integrals = np.zeros((3, len(MEAN_MEASURES)))
        # The newest row, whose duration is known only with the next one.
        self._last_terms = np.zeros((0, *self._integrals.shape))
        self._last_frame, self.last_time = self._first_frame, self._first_time

    def add_rows(self, rows: Columns) -> None:
        is_detected = ~rows["interpolated"]
        is_valid = is_detected & ~rows["cut"] & ~rows["occluded"]
        self._species.update(rows["species"][is_detected].tolist())
        for name in ("length_px", "length_mm"):
            self._histograms[name].add_values(rows[name][~rows["excluded"]])
            self._histograms[f"flagged_{name}"].add_values(rows[name][is_detected])
        self._histograms["tail_beat"].add_values(rows["tail_beat"][is_valid])
        self._counts.update(
            rows=len(is_valid),
            valid=int(np.count_nonzero(is_valid)),
            aliased_beat=int(np.count_nonzero(rows["aliased_beat"] & is_valid)),
            head_unknown=int(np.count_nonzero(rows["head_unknown"])),
            doubtful_links=int(np.count_nonzero(rows["doubtful_link"])),
        )

        values = np.abs(np.column_stack([rows[name] for name in MEAN_MEASURES]))
        is_counted = np.isfinite(values) & is_valid[:, None]
        terms = [np.where(np.isfinite(values), values, 0), np.where(is_counted, values, 0)]
        all_terms = np.concatenate([self._last_terms, np.stack([*terms, is_counted], axis=1)])
        pending = len(self._last_terms)
        frames = np.append(self._last_frame, rows["frame"])[1 - pending :]
        times = np.append(self.last_time, rows["time"])[1 - pending :]
        is_break = (rows["doubtful_link"] | rows["jump"])[1 - pending :]
        durations = self._compute_durations(np.diff(frames), np.diff(times), is_break)
        self._integrals += np.einsum("n,nij->ij", durations, all_terms[:-1])
        self._last_terms, self._last_frame, self.last_time = all_terms[-1:], frames[-1], times[-1]

    def _compute_durations(
        self, frame_steps: np.ndarray, time_steps: np.ndarray, is_break: np.ndarray
    ) -> np.ndarray:
        """A row lasts until the next one, or one frame interval before a gap or a break."""
        time_steps = np.where(time_steps > 0, time_steps, np.nan)
        # The shortest step before each one, which for the first is the time per frame index.
        first_interval = time_steps[:1] / np.maximum(frame_steps[:1], 1)
        intervals = np.fmin.accumulate(np.append(self._min_step, time_steps))
        self._min_step, intervals = intervals[-1], intervals[:-1]
        intervals = np.where(np.isfinite(intervals), intervals, first_interval)
        limits = np.maximum(self._max_gap, MIN_GAP_FRAMES * intervals) + intervals / 2
        is_gap = is_break | (frame_steps > 1) & (time_steps > limits)
        return np.nan_to_num(np.where(is_gap, intervals, time_steps), nan=1e-9)

    def compute_summary(self) -> dict[str, Any]:
        has_duration = math.isfinite(self._min_step)
        integrals = self._integrals + self._last_terms[0] * (
            self._min_step if has_duration else 1e-9
        )
        distances, sums, durations = (
            dict(zip(MEAN_MEASURES, row, strict=True)) for row in integrals.tolist()
        )
        counts, histograms = self._counts, self._histograms
        length_count = histograms["length_px"].count or histograms["length_mm"].count
        summary = {
            "species": max(self._species, key=self._species.__getitem__, default=""),
            "first_frame": int(self._first_frame),
            "last_frame": int(self._last_frame),
            "frames": self._species.total(),
            "duration": float(self.last_time - self._first_time),
            "length_frames": length_count,
            "doubtful_links": counts["doubtful_links"],
            "arena": self._arena,
            **{name: sums[name] / (durations[name] or math.nan) for name in MEAN_MEASURES},
        }
        for unit in ("px", "mm"):
            name = f"length_{unit}" if length_count else f"flagged_length_{unit}"
            summary[f"length_{unit}"] = histograms[name].compute_median()
            distance = distances[f"speed_{unit}"] if has_duration else 0
            summary[f"distance_{unit}"] = distance or math.nan

        beat_count = histograms["tail_beat"].count
        min_count = MIN_TAIL_BEAT_FRACTION * counts["valid"]
        is_aliased = counts["aliased_beat"] > beat_count
        has_beat = beat_count >= min_count and not is_aliased
        summary["tail_beat"] = histograms["tail_beat"].compute_median() if has_beat else math.nan
        flags = {
            "no_whole_frame": not length_count and math.isfinite(summary["length_px"]),
            "aliased_beat": is_aliased,
            "head_unknown": counts["head_unknown"] == counts["rows"],
        }
        return summary | {"flags": " ".join(name for name, is_set in flags.items() if is_set)}
