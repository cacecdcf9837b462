"""Chooses the sampling unit (fish, detection or track), and estimates means with intervals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mmfish.errors import MmfishError
from mmfish.io.dataframes import find_column, map_text, read_dataframe
from mmfish.io.results.combined import VIDEO_COLUMNS
from mmfish.io.results.metadata import is_modified
from mmfish.morphometry.flags import is_excluded, parse_flags
from mmfish.morphometry.stereo.tracks import SUMMARIZED_COLUMNS, summarize_stereo_tracks
from mmfish.reporting.formatting import format_count, format_number, truncate_name
from mmfish.reporting.reading import get_points
from mmfish.reporting.result_set import (
    ResultSet,
    get_rows_path,
    get_table_path,
    has_any_flag,
    match_flags,
)
from mmfish.tracking.summaries import summarize_tracks

# All chosen empirically.
_MIN_CLUSTER_COUNT = 5  # fewer images give too noisy a between-image variance
_SUMMARY_BATCH_ROWS = 50_000  # bounds the temporary memory of `summarize_tracks`
_ENTRY_DISTANCE = 1.5  # body lengths from the border within which a new track is a new fish
_LENGTH_TOLERANCE = 0.01  # relative difference from the per-track table that counts as an edit
_MAX_FRAME_PAIRS, _MAX_FISH_PER_PAIR = 50, 2000  # bound the cost of `_is_image_sequence`
# Distance from a fish to the nearest in the next image, over that to its nearest neighbor in the
# same image. It is about 1 for unrelated images.
_MAX_SEQUENCE_RATIO = 0.4
_COMPUTED_FLAGS = {"no_whole_frame", "aliased_beat", "head_unknown", "short_track"}  # per track
_LENGTH_LABELS = {
    "": "length of unrecorded kind",
    "head_to_tail_point": "head-to-tail length",
    "midline_head_to_tail_point": "midline length",
}


@dataclass(frozen=True)
class Estimate:
    values: np.ndarray
    mean: float
    standard_deviation: float
    margin: float  # half the 95% confidence interval of the mean; NaN if there is none

    @classmethod
    def from_values(
        cls, values: np.ndarray, clusters: np.ndarray | None, distinct_fraction: float = 1.0
    ) -> Estimate:
        """Use Student's t interval, or the cluster-robust interval where that is wider.

        Args:
            values: (N,) with N > 0.
            clusters: (N,) ids, such as the image, of values that may be correlated. None gives
                no interval.
            distinct_fraction: The fraction of `values` that come from different fish.
        """
        count, mean = len(values), float(values.mean())
        deviation = float(values.std(ddof=1)) if count > 1 else math.nan
        distinct_count = distinct_fraction * count
        if clusters is None or distinct_count < 2:
            return cls(values, mean, deviation, math.nan)
        margin = stdtrit(distinct_count - 1, 0.975) * deviation / math.sqrt(distinct_count)
        sums = pd.Series(values - mean).groupby(clusters).sum().to_numpy()
        if len(sums) >= _MIN_CLUSTER_COUNT:
            standard_error = math.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / count
            margin = max(margin, stdtrit(len(sums) - 1, 0.975) * standard_error)
        return cls(values, mean, deviation, float(margin))

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.margin)

    def format_values(self, *values: float) -> str:
        """Format a value or a range with the decimals of the mean."""
        digits = 4 if self.margin < 0.03 * self.mean else 3
        return " to ".join(format_number(value, self.mean, digits) for value in values)

    def format_interval(self) -> str:
        if not self.has_interval:
            return format_number(math.nan)
        return self.format_values(max(self.mean - self.margin, 0), self.mean + self.margin)


@dataclass
class Group:
    """The fish of one species whose lengths are of one kind."""

    species: str
    length_label: str  # such as "fork length"
    indices: np.ndarray  # into `Sample.fish`, without the fish that a flag excludes


@dataclass
class Sample:
    noun: Literal["fish", "detection", "track"]  # a detection is an untracked fish in a video
    fish: pd.DataFrame  # a row per `noun`. A track has `row`, the index of its typical result row
    clusters: np.ndarray | None  # see `Estimate.from_values`
    max_count: int  # of fish in one frame
    distinct_count: int  # the number of different fish that intervals assume

    @classmethod
    def from_result(cls, result: ResultSet) -> Sample:
        rows, max_count = result.rows, int(result.frames["fish_count"].to_numpy().max(initial=0))
        if result.is_tracked and len(rows):
            build_table = _build_stereo_track_table if result.is_stereo else _build_track_table
            tracks = build_table(result)
            counts, known_count = result.frames["fish_count"].to_numpy(), result.metadata.count or 0
            min_count = sum(int(counts[indices].max()) for indices in result.recordings)
            entry_count = max(int(tracks["is_entry"].sum()), min_count)
            distinct_count = known_count * len(result.recordings) or entry_count
            return cls("track", tracks, np.arange(len(tracks)), max_count, distinct_count)
        if result.frames["frame"].notna().any() or _is_image_sequence(result):
            return cls("detection", rows, None, max_count, 0)
        return cls("fish", rows, rows["frame_index"].to_numpy(), max_count, len(rows))

    @cached_property
    def is_included(self) -> np.ndarray:
        return ~self.fish["is_excluded"].to_numpy()

    @cached_property
    def unit(self) -> str:
        return "mm" if find_column(self.fish, "length_mm") else "px"

    @cached_property
    def groups(self) -> list[Group]:
        """Largest first."""
        groups = self.fish.groupby(["species", "length_kind"], observed=True).indices.items()
        return [
            Group(
                truncate_name(species) or "fish",
                format_length_kind(kind),
                indices[self.is_included[indices]],
            )
            for (species, kind), indices in sorted(groups, key=lambda g: (-len(g[1]), g[0]))
        ]

    def get_sizes(self, column: str, indices: np.ndarray) -> pd.Series:
        """Return the positive values of `column` at `indices`."""
        values = self.fish[column].iloc[indices]
        return values[values > 0]

    def estimate_mean(self, values: pd.Series) -> Estimate:
        """`values` is a non-empty part of a column of `fish`, without NaN."""
        clusters = None if self.clusters is None else self.clusters[values.index]
        # Track fragments are mostly flagged, so the included tracks are counted as distinct first.
        fraction = min(self.distinct_count / max(int(self.is_included.sum()), 1), 1)
        return Estimate.from_values(values.to_numpy(), clusters, fraction)


def format_length_kind(kind: str) -> str:
    label = _LENGTH_LABELS.get(kind, truncate_name(kind).replace("_", " "))
    return label if "length" in label else f"{label} length"


def _build_track_table(result: ResultSet) -> pd.DataFrame:
    """Summarize the rows as `track` does. Update their species and relative speeds to match."""
    rows, metadata = result.rows, result.metadata
    is_repeated = (rows["track_id"].diff() == 0) & (rows["frame_index"].diff() == 0)
    if is_repeated.any():
        row = rows.loc[is_repeated.idxmax()]
        track_id, frame = row.get("video_track_id", row["track_id"]), row["frame"]
        raise MmfishError(
            f"{result.path} has track {track_id:g} twice in frame {frame:.0f}. A report takes one "
            "run of `track`."
        )
    track_indices, track_ids = pd.factorize(rows["track_id"], sort=True)
    batches = track_indices * (len(rows) // _SUMMARY_BATCH_ROWS + 1) // len(track_ids)
    is_edited = is_modified(get_rows_path(result.path, metadata), metadata) is not False
    summaries = [
        summarize_tracks(rows[batches == i], is_edited=is_edited) for i in np.unique(batches)
    ]
    tracks = pd.concat(summaries, ignore_index=True)
    tracks["species"] = map_text(tracks["species"])
    first_rows = rows.iloc[np.unique(track_indices, return_index=True)[1]]
    for name in (*VIDEO_COLUMNS, "video_track_id") if result.has_combined_tracks else ():
        tracks[name] = first_rows[name].array
    _merge_flags(result, tracks)
    rows["species"] = tracks["species"].array.take(track_indices)
    lengths = tracks["length_px"].to_numpy()[track_indices]
    for unit in ("s", "frame"):
        if is_edited and find_column(rows, f"speed_px_{unit}"):
            rows[f"speed_bl_{unit}"] = rows[f"speed_px_{unit}"] / lengths

    tracks["length_kind"] = first_rows["length_kind"].array
    tracks["is_entry"] = _is_entry(result, first_rows)
    deviations = np.abs(rows["length_px"].to_numpy() - lengths)
    order = np.lexsort((deviations, rows["is_excluded"], track_indices))
    tracks["row"] = order[track_indices[order].searchsorted(tracks.index)]
    return tracks


def _build_stereo_track_table(result: ResultSet) -> pd.DataFrame:
    """Summarize the rows as `measure` does, with the weight of each track's typical row."""
    rows = result.rows
    if missing := sorted(set(SUMMARIZED_COLUMNS) - set(rows)):
        raise MmfishError(f"{result.path} needs the columns {', '.join(missing)}.")
    image_size = result.metadata.width, result.metadata.height
    tracks = summarize_stereo_tracks(rows, image_size).reset_index(names="row")
    typical = rows.loc[tracks["row"]].reset_index(drop=True)
    scales = (tracks["length_mm"] / typical["length_mm"]) ** 3  # the two lengths are nearly equal
    for name in {"weight_g", "weight_low_g", "weight_high_g"} & set(rows):
        tracks[name] = typical[name] * scales
    tracks["length_px"], tracks["length_kind"] = typical["length_px"], typical["length_kind"]
    tracks["species"] = map_text(tracks["species"])
    _merge_flags(result, tracks)
    first_rows = rows.drop_duplicates("track_id").set_index("track_id").loc[tracks["track_id"]]
    return tracks.assign(is_entry=_is_entry(result, first_rows))


def _merge_flags(result: ResultSet, tracks: pd.DataFrame) -> None:
    """Add the user's flags to the computed ones, and set `is_excluded`."""
    tracks["flags"] = map_text(tracks["flags"].fillna("") + " " + _read_user_flags(result, tracks))
    tracks["flags"] = map_text(tracks["flags"], lambda cell: " ".join(sorted(parse_flags(cell))))
    tracks["is_excluded"] = match_flags(tracks, is_excluded)


def _is_entry(result: ResultSet, first_rows: pd.DataFrame) -> np.ndarray:
    """Return (N,) true for the tracks that start in the first frame or at the border."""
    positions = first_rows[["x_px", "y_px"]].to_numpy()
    sizes = result.frames[["width", "height"]].replace(0, np.nan).to_numpy(float)
    size = sizes[first_rows["frame_index"]]
    border_distances = np.minimum(positions, size - positions).min(axis=1)
    is_at_border = border_distances < _ENTRY_DISTANCE * first_rows["length_px"].to_numpy()
    is_at_start = np.isin(first_rows["frame_index"], [frames[0] for frames in result.recordings])
    return is_at_border | is_at_start | has_any_flag(first_rows, "cut")


def _read_user_flags(result: ResultSet, tracks: pd.DataFrame) -> pd.Series:
    """Return the flags typed into the stored per-track table. Warn if its lengths are outdated."""
    path, lengths = get_table_path(result.path, result.metadata, "fish"), ["length_px", "length_mm"]
    if not path.is_file():
        return pd.Series("", tracks.index)
    keys = [*VIDEO_COLUMNS, "track_id"] if result.has_combined_tracks else ["track_id"]
    stored = read_dataframe(path, ["track_id"], [*keys, "flags", *lengths].__contains__)
    if missing := next((key for key in keys if key not in stored), None):
        raise MmfishError(f"{path} needs a column named {missing}.")
    ids = tracks.assign(track_id=tracks.get("video_track_id", tracks["track_id"]))[keys]
    stored = ids.merge(stored.drop_duplicates(keys), "left").reindex(columns=["flags", *lengths])
    differs = (stored[lengths] - tracks[lengths]).abs() > _LENGTH_TOLERANCE * tracks[lengths]
    if count := int(differs.any(axis=1).sum()):
        result.warnings.append(
            f"The lengths in {truncate_name(path.name)} disagree with the rows for "
            f"{format_count(count, 'track')}. This report is computed from the rows."
        )
    cells = map_text(stored["flags"], lambda cell: " ".join(parse_flags(cell) - _COMPUTED_FLAGS))
    return pd.Series(cells).astype(str)


def _is_image_sequence(result: ResultSet) -> bool:
    """Return whether still images are video frames: the fish move little between them."""
    is_usable = result.frames["fish_count"].between(3, _MAX_FISH_PER_PAIR).to_numpy()
    starts = np.flatnonzero(is_usable[:-1] & is_usable[1:])
    is_similar = []
    for start in starts[:: len(starts) // _MAX_FRAME_PAIRS + 1]:
        current, following = (get_points(result.get_frame_rows(i)) for i in (start, start + 1))
        displacements = np.abs(current[:, None] - following).min(axis=1)
        spacings = np.partition(np.abs(current[:, None] - current), 1, axis=1)[:, 1]
        is_similar.append(np.median(displacements) < _MAX_SEQUENCE_RATIO * np.median(spacings))
    return bool(is_similar) and bool(np.mean(is_similar) > 0.5)
