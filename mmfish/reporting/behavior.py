"""The sections on the kinematics of each track, and on the group."""

from __future__ import annotations

import pandas as pd

from mmfish.io.dataframes import find_column
from mmfish.reporting import charts
from mmfish.reporting.blocks import MAX_EXPANDED_ROWS, MAX_TABLE_ROWS, Figure, Section, Table, Tile
from mmfish.reporting.counts import MAX_LISTED_RECORDINGS, describe_binning, get_time_axis
from mmfish.reporting.formatting import format_number, truncate_name
from mmfish.reporting.result_set import ResultSet, has_any_flag
from mmfish.reporting.sample import Sample, format_length_kind
from mmfish.reporting.sizes import (
    INTERVAL_HEADER,
    MAX_CHARTED_GROUPS,
    MAX_TILED_GROUPS,
    build_histogram,
    build_mean_tile,
    build_species_table,
    format_statistics,
)
from mmfish.tracking.summaries import summarize_frames

_UNITS = {"bl": "body lengths", "mm": "mm", "px": "px"}
_SPEEDS = {
    f"speed_{key}_{time}": ("Speed", f"{unit}/{time}")
    for key, unit in _UNITS.items()
    for time in ("s", "frame")
}
_KINEMATICS = _SPEEDS | {
    "turn_deg_s": ("Turning", "°/s"),
    "turn_deg_frame": ("Turning", "°/frame"),
    "bend_deg": ("Bend", "°"),
    "tail_beat_hz": ("Tail beat", "Hz"),
    "tail_beat_per_frame": ("Tail beat", "beats/frame"),
}
_SECOND_CHART_COLUMNS = "tail_beat_hz", "tail_beat_per_frame", "turn_deg_s", "turn_deg_frame"


def build_track_section(sample: Sample) -> Section:
    section, tracks, rows = Section("Each fish"), sample.fish, []
    header = ["n", "Mean", INTERVAL_HEADER, "Range"]
    omitted = "speed_px" if sample.unit == "mm" else "speed_mm"
    columns = [name for name in _KINEMATICS if omitted not in name and find_column(tracks, name)]
    # Speed is charted for each species; for a single species also the tail beat, or else turning.
    has_one_group = len(sample.groups) == 1
    second_chart = find_column(tracks, *_SECOND_CHART_COLUMNS) if has_one_group else None
    for rank, group in enumerate(sample.groups[:MAX_CHARTED_GROUPS]):
        for column in columns:
            if (values := tracks[column].iloc[group.indices].dropna()).empty:
                continue
            (name, unit), estimate = _KINEMATICS[column], sample.estimate_mean(values)
            axis, cells = f"{name} ({unit})", format_statistics(estimate)
            rows.append([group.species, axis, *(cells[key] for key in header)])
            title = name.lower() if has_one_group else f"{name.lower()} of {group.species}"
            if column == columns[0] and rank < MAX_TILED_GROUPS:
                section.tiles.append(build_mean_tile(f"Mean {title}", estimate, unit, sample))
            if column in (columns[0], second_chart) and len(values) > 1:
                section.blocks.append(build_histogram(estimate, title, axis, sample, rank))
    if rows:
        note = (
            "Each track without a flag counts once. Turning and bend are absolute values. One "
            "camera misses movement towards or away from it. Fish that swim together move alike, "
            "so the intervals describe only this group."
        )
        if columns[0].endswith("frame"):
            note += " The frame rate is unknown, so rates are per frame."
        section.blocks += [build_species_table(["Measure", *header], rows), note]
    section.blocks.append(_build_track_list(sample, columns))
    return section


def build_group_section(result: ResultSet) -> Section:
    section, rows = Section("The group"), result.rows
    summaries = summarize_frames(rows.assign(frame=rows["frame_index"])).set_index("frame")
    frames = result.frames[["frame", "time_s"]].join(summaries)
    if speed_column := find_column(rows, *_SPEEDS):
        speeds = rows[speed_column].mask(has_any_flag(rows, "interpolated", "cut"))
        frames[speed_column] = speeds.groupby(rows["frame_index"]).mean()
    distance_column = find_column(frames, *(f"nearest_neighbour_{unit}" for unit in _UNITS))
    distance_label = distance_column and f"Distance ({_UNITS[distance_column[-2:]]})"
    speed_label = speed_column and f"Speed ({_SPEEDS[speed_column][1]})"
    if len(result.recordings) > 1:
        labels = {"polarisation": "Polarisation", distance_column: distance_label}
        section.blocks += _build_recording_table(
            result, frames, labels | {speed_column: speed_label}
        )
        return section
    times, time_label = get_time_axis(frames)

    def add_chart(
        values: pd.Series, name: str, axis: str, meaning: str, y_max: float | None = None
    ) -> None:
        is_wide = name == "Speed" and len(section.blocks) != 1  # it would be alone in its row
        labels = time_label, axis
        uris = charts.plot_time_series(
            times, [values.to_numpy()], labels, is_wide=is_wide, y_max=y_max
        )
        caption = f"{meaning} Mean {format_number(values.mean())}. {describe_binning(len(frames))}"
        section.blocks.append(Figure(uris, name, caption, "full" if is_wide else "half"))

    if len(frames) < 2:
        return section
    if find_column(frames, "polarisation"):
        meaning = "1 when all fish head the same way, and near 0 for random headings."
        add_chart(frames["polarisation"], "Polarisation", "Polarisation", meaning, y_max=1)
        mean = format_number(frames["polarisation"].mean())
        section.tiles.append(Tile("Mean polarisation", mean, "1 is all heading the same way"))
    if distance_label:
        meaning = "The mean distance in the picture from a fish to its nearest neighbour."
        add_chart(frames[distance_column], "Nearest neighbour", distance_label, meaning)
    if speed_label and frames[speed_column].notna().any():
        add_chart(frames[speed_column], "Speed", speed_label, "Of the fish in each frame.")
    return section


def _build_recording_table(
    result: ResultSet, frames: pd.DataFrame, labels: dict[str | None, str | None]
) -> list[Table | str]:
    """Tabulate the mean of each labeled column of `frames`, for each video."""
    columns = {name: label for name, label in labels.items() if name and label}
    values = frames[list(columns)]
    rows = [
        [result.format_recording_name(indices), *map(format_number, values.iloc[indices].mean())]
        for indices in result.recordings[:MAX_LISTED_RECORDINGS]
    ]
    note = (
        "Means over the frames of each video. Polarisation is 1 when all fish head the same way. "
        "Distance is from a fish to its nearest neighbour."
    )
    return [Table(["Video", *columns.values()], rows, 1, len(result.recordings)), note]


def _build_track_list(sample: Sample, columns: list[str]) -> Table:
    tracks = sample.fish.nlargest(MAX_TABLE_ROWS, "frames").sort_index()
    length_column = f"length_{sample.unit}"
    tracks[length_column] = tracks[length_column].mask(tracks["is_excluded"])
    track_ids = tracks.get("video_track_id", tracks["track_id"])
    cells = {"Track": [f"{track_id:.0f}" for track_id in track_ids]}
    for name in ("site", "video", "species", "arena", "flags"):
        texts = list(map(truncate_name, tracks.get(name, ())))
        if set(texts) - {"", sample.groups[0].species}:
            cells[name.capitalize()] = texts
    kinds = [format_length_kind(kind).capitalize() for kind in tracks["length_kind"]]
    if len(set(kinds)) > 1:
        cells["Length kind"] = kinds
    text_column_count = len(cells)
    cells["First frame"] = [f"{frame:.0f}" for frame in tracks["first_frame"]]
    cells["Frames detected"] = [f"{count:,.0f}" for count in tracks["frames"]]
    if tracks["doubtful_links"].any():
        cells["Doubtful links"] = [f"{count:,}" for count in tracks["doubtful_links"]]
    names = {length_column: ("Length" if "Length kind" in cells else kinds[0], sample.unit)}
    for column, (name, unit) in (names | {key: _KINEMATICS[key] for key in columns}).items():
        if find_column(tracks, column):
            median = tracks[column].median()
            cells[f"{name} ({unit})"] = [format_number(value, median) for value in tracks[column]]
    title = "Every track" if len(tracks) == len(sample.fish) else "The longest tracks"
    return Table(
        list(cells),
        list(zip(*cells.values(), strict=True)),
        text_column_count,
        total_row_count=len(sample.fish),
        collapsed_title=title if len(tracks) > MAX_EXPANDED_ROWS else "",
        colors=list(map(charts.get_track_color, tracks["track_id"])),
    )
