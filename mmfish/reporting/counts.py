"""The headline, and the section on fish counts by time, species and recording."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mmfish.reporting import charts
from mmfish.reporting.blocks import MAX_TABLE_ROWS, Figure, Section, Table, Tile
from mmfish.reporting.formatting import format_count, format_number, truncate_name
from mmfish.reporting.result_set import ResultSet
from mmfish.reporting.sample import Sample
from mmfish.tracking.run_settings import read_analysis_settings

MAX_CHARTED_RECORDINGS = 4
MAX_LISTED_RECORDINGS = 1000  # a survey has one video per site, and each needs its MaxN


def get_time_axis(frames: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Return the x values of the frames of one recording, and the axis label."""
    if frames["time_s"].notna().all():
        unit, unit_seconds = _choose_time_unit(frames["time_s"].max())
        return frames["time_s"].to_numpy() / unit_seconds, f"Time ({unit})"
    if frames["frame"].notna().all():
        return frames["frame"].to_numpy(), "Frame"
    return np.arange(len(frames)) + 1.0, "Picture, in the order of their names"


def describe_binning(frame_count: int) -> str:
    if frame_count <= charts.MAX_TIME_BINS:
        return ""
    bin_size = max(round(frame_count / charts.MAX_TIME_BINS), 2)
    return f"The line is the mean of about {bin_size:,} pictures, and the band is their range."


def format_headline(result: ResultSet, sample: Sample) -> str:
    counts, extent = result.frames["fish_count"], _format_extent(result)
    if not sample.max_count:
        return f"No fish were found in {extent}." if len(counts) else "No fish were found."
    if sample.noun == "fish":
        return f"{len(sample.fish):,} fish in {extent}."
    median = int(counts.quantile(0.5, interpolation="higher"))
    if sample.noun == "track" and len(sample.fish) == median:
        return f"{median:,} fish tracked over {extent}."
    # One false detection changes the maximum, but not the median.
    if 0 < median < sample.max_count and result.lists_empty_frames:
        return f"Usually {median:,} fish at once and at most {sample.max_count:,}, over {extent}."
    return f"Up to {sample.max_count:,} fish at once, over {extent}."


def build_count_section(result: ResultSet, sample: Sample) -> Section:
    counts, noun = result.frames["fish_count"].to_numpy(), _get_frame_noun(result)
    section = Section("Counts", [_describe_counts(result, noun)])
    average = f"{format_number(counts.mean())} a {noun} on average"
    if sample.noun == "fish":
        section.tiles.append(Tile("Fish found", f"{counts.sum():,}", average))
    else:
        section.tiles.append(Tile("Most fish at once", f"{counts.max():,}", average))
    if sample.noun == "track":
        median = format_count(int(sample.fish["frames"].median()), noun)
        section.tiles.append(
            Tile("Tracks", f"{len(sample.fish):,}", f"the median one detected in {median}")
        )

    # In the order of the size groups, so that a species has one color.
    names = list(dict.fromkeys(group.species for group in sample.groups))
    species = result.rows["species"].map(lambda name: truncate_name(name) or "fish")

    def count_species(name: str) -> np.ndarray:
        return np.bincount(result.rows["frame_index"][species == name], minlength=len(counts))

    times = result.frames["time_s"].to_numpy()
    has_times = bool(np.isfinite(times).any())

    def format_counts(values: np.ndarray, frame_times: np.ndarray) -> list[str]:
        time = frame_times[values.argmax()] if values.any() else np.nan
        cells = [f"{values.max():,}", format_number(values.mean())]
        return [*cells, format_number(time, 1)] if has_times else cells

    legend = list(zip(charts.COLORS, names, strict=False))
    for indices in result.recordings[:MAX_CHARTED_RECORDINGS]:
        series = [count_species(name)[indices] for _, name in legend]
        if np.ptp(series, axis=1).any() or (len(indices) > 1 and sample.noun != "fish"):
            axis_times, label = get_time_axis(result.frames.iloc[indices])
            uris = charts.plot_time_series(
                axis_times, series, (label, "Fish"), is_wide=True, is_count=True
            )
            title, caption = f"Fish in each {noun}", describe_binning(len(indices))
            if len(result.recordings) > 1:
                title += f": {result.format_recording_name(indices)}"
            section.blocks.append(Figure(uris, title, caption, "full", legend if names[1:] else ()))
    count_header = ["Most at once", f"Mean a {noun}"] + (["Most first at (s)"] if has_times else [])
    if len(names) > 1:
        rows = [
            [name, f"{values.sum():,}", *format_counts(values, times)]
            for name, values in zip(names[:MAX_TABLE_ROWS], map(count_species, names), strict=False)
        ]
        header = ["Species", "Fish" if sample.noun == "fish" else "Detections", *count_header]
        section.blocks.append(Table(header, rows, total_row_count=len(names)))
    if len(result.recordings) > 1:
        recordings = result.recordings[:MAX_LISTED_RECORDINGS]
        labels = list(map(result.format_recording_name, recordings))
        rows = [
            [label, f"{len(i):,}", *format_counts(counts[i], times[i])]
            for label, i in zip(labels, recordings, strict=True)
        ]
        header = ["Recording", f"{noun.title()}s", *count_header]
        section.blocks.append(Table(header, rows, total_row_count=len(result.recordings)))
        if len(names) > 1:
            shown = names[: max(MAX_LISTED_RECORDINGS // len(recordings), 1)]
            rows = [
                [name, label, *format_counts(values[i], times[i])]
                for name, values in zip(shown, map(count_species, shown), strict=True)
                for label, i in zip(labels, recordings, strict=True)
            ]
            total, title = len(names) * len(result.recordings), "Each species in each recording"
            section.blocks.append(Table(["Species", "Video", *count_header], rows, 2, total, title))
    return section


def _get_frame_noun(result: ResultSet) -> str:
    return "frame" if result.frames["frame"].notna().all() else "picture"


def _choose_time_unit(seconds: float) -> tuple[str, int]:
    return ("h", 3600) if seconds > 3 * 3600 else ("min", 60) if seconds > 300 else ("s", 1)


def _format_extent(result: ResultSet) -> str:
    """Format the amount of input, as in `300 frames (10.0 s)`."""
    text = format_count(len(result.frames), _get_frame_noun(result))
    values = result.frames[["time_s", "frame"]].to_numpy(float)
    spans = [np.ptp(values[indices], axis=0) for indices in result.recordings]
    # The last frame of a recording lasts one mean frame period.
    seconds = sum(duration + duration / max(steps, 1) for duration, steps in spans)
    unit, unit_seconds = _choose_time_unit(seconds)
    return f"{text} ({format_number(seconds / unit_seconds)} {unit})" if seconds > 0 else text


def _describe_counts(result: ResultSet, noun: str) -> str:
    counts = result.frames["fish_count"]
    frame_name = result.format_frame_name(int(counts.argmax()))
    text = f"The most at once (MaxN) is {counts.max():,}, first in {frame_name}."
    if not result.lists_empty_frames:
        text += f" Any {noun}s without fish are missing, so the average may be too high."
    elif empty_count := (counts == 0).sum():
        text += f" {empty_count:,} of {format_count(len(counts), noun)} had no fish."
    elif len(counts) > 1 and counts.nunique() == 1:
        text = f"Every {noun} had {counts[0]:,} fish."
    window = read_analysis_settings(result.metadata)
    if (window.start, window.end) != (None, None):
        end = "the end" if window.end is None else f"{window.end:g} s"
        text += f" Only the time from {window.start or 0:g} s to {end} was analysed."
    counted = "Flagged and interpolated" if result.is_tracked else "Flagged"
    return f"{text} {counted} fish are counted. Fish that the model missed are not."
