"""The sections on line crossings, zones, and behavior by time bin and by arena."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from mmfish.io.dataframes import find_column
from mmfish.reporting import charts
from mmfish.reporting.blocks import MAX_EXPANDED_ROWS, MAX_TABLE_ROWS, Figure, Section, Table, Tile
from mmfish.reporting.counts import MAX_CHARTED_RECORDINGS, MAX_LISTED_RECORDINGS, get_time_axis
from mmfish.reporting.formatting import format_number, truncate_name
from mmfish.reporting.result_set import ResultSet
from mmfish.tracking.analysis.analyzer import INPUT_MEASURES, TrackAnalyzer, list_analysis_columns
from mmfish.tracking.analysis.behavior import MIN_FREEZING_SECONDS
from mmfish.tracking.analysis.settings import AnalysisSettings
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.run_settings import read_analysis_settings
from mmfish.tracking.summaries import extract_columns

_BATCH_FRAMES = 2000  # bounds the temporary memory of the analysis
_MAX_TILED_LINES, _MAX_CHARTS = 2, 4

Tables = dict[str, pd.DataFrame]


def build_analysis_sections(result: ResultSet) -> list[Section]:
    """Analyze the rows as `track` does, so that the sections follow any edit of them."""
    parts = defaultdict(list)
    for position, indices in enumerate(result.recordings):
        settings = read_analysis_settings(result.get_recording_metadata(indices))
        for name, table in _analyze_recording(result, indices, settings).items():
            parts[name].append(table.assign(recording=position))
    tables = {name: pd.concat(part, ignore_index=True) for name, part in parts.items()}
    sections = [_build_line_section(result, tables)] if "lines" in tables else []
    if "zones" in tables:
        sections.append(_build_zone_section(tables["zones"]))
    if "behavior" in tables:
        sections.append(_build_behavior_section(tables["behavior"], settings))
    return sections


def _analyze_recording(
    result: ResultSet, indices: np.ndarray, settings: AnalysisSettings
) -> Tables:
    """Return the tables that have rows. `indices` are consecutive."""
    frames, stored = result.frames.iloc[indices], result.get_recording_metadata(indices).settings
    has_times = bool(frames["time_s"].notna().all())
    times = frames["time_s" if has_times else "frame"].to_numpy(float)
    interval = stored.get("frame_interval") or (len(times) > 1 and np.median(np.diff(times))) or 1
    sequence = SequenceInfo(None, has_times, interval, None, stored.get("reference_length", 0))
    analyzer = TrackAnalyzer(settings, sequence, result.metadata.species)
    species: dict[int, str] = {}
    for start in range(0, len(indices), _BATCH_FRAMES):
        batch = indices[start : start + _BATCH_FRAMES]
        rows = result.rows.iloc[
            slice(*result.rows["frame_index"].searchsorted([batch[0], batch[-1] + 1]))
        ]
        columns = extract_columns(rows, INPUT_MEASURES, has_times)
        positions = rows["frame_index"].to_numpy() - batch[0]
        analyzer.add_frames(times[start : start + len(batch)], positions, columns)
        species |= zip(columns["track_id"].tolist(), columns["species"], strict=True)
    cells, headers = defaultdict(list), list_analysis_columns(has_times)
    for name, row in chain(analyzer.finish_tracks(species.items()), analyzer.iter_totals()):
        cells[name].append(row)
    return {name: pd.DataFrame(rows, columns=headers[name]) for name, rows in cells.items()}


def _build_line_section(result: ResultSet, tables: Tables) -> Section:
    note = (
        "Forward is from left to right over a line that was drawn from top to bottom. A fish "
        "counts once it is clear of the line, so one that hovers on it counts at most once. One "
        "that turns back counts in both directions, and adds nothing to the net count."
    )
    section, lines = Section("Line crossings", [note]), tables["lines"]
    totals = lines.groupby("line", sort=False)[["forward", "backward", "net"]].sum()
    for name, forward, backward, net in totals[:_MAX_TILED_LINES].itertuples():
        detail = f"{forward:,} forward and {backward:,} backward"
        section.tiles.append(Tile(f"Net count at {truncate_name(name)}", f"{net:,}", detail))
    keys = [["line", "species"]]
    if len(result.recordings) > 1:
        keys.append(["recording", "line", "species"])
    names = [result.format_recording_name(indices) for indices in result.recordings]
    for key in keys:
        groups = lines.assign(recording=np.take(names, lines["recording"])).groupby(key, sort=False)
        counts = groups[["forward", "backward", "net"]].sum().rename(columns=str.capitalize)
        section.blocks.append(_build_table(counts, MAX_LISTED_RECORDINGS))
    if "crossings" in tables:
        crossings = tables["crossings"].query(f"recording < {MAX_CHARTED_RECORDINGS}")
        for (position, line), group in list(crossings.groupby(["recording", "line"]))[:_MAX_CHARTS]:
            title = f"Net count at {truncate_name(line)}"
            title += f": {names[position]}" if names[1:] else ""
            frames = result.frames.iloc[result.recordings[position]]
            section.blocks.append(_plot_net_counts(frames, group, title))
    return section


def _plot_net_counts(frames: pd.DataFrame, crossings: pd.DataFrame, title: str) -> Figure:
    steps = crossings.pivot_table("direction", "frame", "species", "sum", fill_value=0)
    steps = steps[crossings["species"].value_counts().index[: len(charts.COLORS)]]
    totals = steps.reindex(frames["frame"], fill_value=0).cumsum()
    times, label = get_time_axis(frames)
    series = list(totals.to_numpy().T)
    uris = charts.plot_time_series(times, series, (label, "Fish"), is_wide=True, is_count=True)
    legend = list(zip(charts.COLORS, map(truncate_name, totals.columns), strict=False))
    return Figure(uris, title, "Forward minus backward crossings so far.", "full", legend)


def _build_zone_section(zones: pd.DataFrame) -> Section:
    unit = "s" if "tracked_s" in zones else "frames"
    groups = zones.groupby(["zone", "species"], sort=False)
    inside, latency = groups[f"time_inside_{unit}"], groups[f"latency_{unit}"]
    columns = {
        "Tracks": groups.size(),
        "Tracks that entered": latency.count(),
        f"Mean time inside ({unit})": inside.mean(),
        "Tracked time inside (%)": 100 * inside.sum() / groups[f"tracked_{unit}"].sum(),
        "Mean entries": groups["entries"].mean(),
        f"Median latency ({unit})": latency.median(),
    }
    note = (
        "A fish is in a zone while its centre is. Latency is the time from the start to the first "
        "entry, of the tracks that entered; one that starts inside enters then."
    )
    return Section("Zones", [_build_table(pd.DataFrame(columns)), note])


def _build_behavior_section(bins: pd.DataFrame, settings: AnalysisSettings) -> Section:
    section, unit = (
        Section("Behaviour over time"),
        "mm" if find_column(bins, "distance_mm") else "px",
    )

    def summarize_bins(key: pd.Series) -> pd.DataFrame:
        groups = bins.groupby(key, sort=False)

        def divide_by_time(values: pd.Series) -> pd.Series:
            times = bins["tracked_s"].where(values.notna()).groupby(key, sort=False).sum()
            return values.groupby(key, sort=False).sum() / times

        columns = {
            "Tracks": groups["track_id"].nunique(),
            f"Distance ({unit} a minute)": 60 * divide_by_time(bins[f"distance_{unit}"]),
            "Freezing (%)": 100 * divide_by_time(bins["freezing_s"]),
            "Bursts a minute": 60 * divide_by_time(bins["bursts"]),
            f"Wall distance ({unit})": divide_by_time(
                bins[f"wall_distance_{unit}"] * bins["tracked_s"]
            ),
        }
        return pd.DataFrame(columns).dropna(axis=1, how="all")

    by_time = summarize_bins(bins["bin_start_s"].rename("from (s)")).sort_index()
    if len(by_time.columns) < 2:
        return section
    if len(by_time) > 2:
        times, label = get_time_axis(pd.DataFrame({"time_s": by_time.index}))
        for name in by_time.columns[by_time.any()][1:]:
            uris = charts.plot_time_series(times, [by_time[name].to_numpy()], (label, name))
            section.blocks.append(Figure(uris, name.split(" (")[0]))
    by_time.index = by_time.index.map("{:,.10g}".format)
    section.blocks.append(_build_table(by_time, collapsed_title="Every time bin"))
    if bins["arena"].any():
        section.blocks.append(
            _build_table(summarize_bins(bins["arena"]), collapsed_title="Every arena")
        )
    section.blocks.append(
        f"Means for one fish while it was tracked, in bins of {settings.bin_seconds:g} s. Freezing "
        f"is under {settings.freezing_speed:g} body lengths a second for at least "
        f"{MIN_FREEZING_SECONDS:g} s. A burst exceeds {settings.burst_speed:g} lengths a second."
    )
    return section


def _build_table(
    table: pd.DataFrame, max_rows: int = MAX_TABLE_ROWS, collapsed_title: str = ""
) -> Table:
    """The index of `table` gives the text columns. Only a long table is collapsed."""
    shown = table[:max_rows]
    keys = shown.index.to_frame().map(lambda name: truncate_name(name) or "fish")
    columns: list[Sequence[str]] = [keys[name].tolist() for name in keys]
    for _, values in shown.items():
        if pd.api.types.is_integer_dtype(values):
            columns.append([f"{value:,}" for value in values])
        else:
            columns.append([format_number(value, values.abs().max()) for value in values])
    return Table(
        [*map(str.capitalize, keys), *shown],
        list(zip(*columns, strict=True)),
        keys.shape[1],
        len(table),
        collapsed_title if len(table) > MAX_EXPANDED_ROWS else "",
    )
