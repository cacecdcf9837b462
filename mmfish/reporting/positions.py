"""The section with trajectories and occupancy maps."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mmfish.reporting import charts
from mmfish.reporting.blocks import Figure, Section
from mmfish.reporting.counts import MAX_CHARTED_RECORDINGS
from mmfish.reporting.formatting import format_count
from mmfish.reporting.reading import get_points
from mmfish.reporting.result_set import ResultSet, has_any_flag
from mmfish.tracking.run_settings import read_analysis_settings

_MAX_TRAJECTORY_POINTS = 6000  # more are unreadable; chosen by eye


def build_position_section(result: ResultSet, with_images: bool) -> Section:
    section, positions = Section("Where the fish were"), get_points(result.rows)
    has_several = len(result.recordings) > 1
    for frame_indices in result.recordings[:MAX_CHARTED_RECORDINGS]:
        is_used = result.rows["frame_index"].isin(frame_indices).to_numpy() & np.isfinite(positions)
        row_indices, first_frame = np.flatnonzero(is_used), result.frames.loc[frame_indices[0]]
        is_stills = np.isnan(first_frame["frame"])
        if not len(row_indices) or len(frame_indices) < 2 or (is_stills and has_several):
            continue
        size, background = np.array(first_frame[["width", "height"]], float), None
        if with_images:
            from mmfish.reporting.images import read_background

            if image := read_background(result, result.rows["frame_index"].iloc[row_indices[0]]):
                size, background = image
        points = positions[row_indices]
        if not (size > 0).all():
            size = np.maximum([points.real.max(), points.imag.max()], 1) * 1.03
        width = "full" if charts.is_landscape(size) else "half"
        suffix = f": {result.format_recording_name(frame_indices)}" if has_several else ""
        if result.is_tracked:
            regions = read_analysis_settings(result.get_recording_metadata(frame_indices)).regions
            rows = result.rows.iloc[row_indices[:_MAX_TRAJECTORY_POINTS]]
            caption = "One colour per track, with a dot at its end. A thin line bridges a gap."
            if len(rows) < len(row_indices):
                frame_count = format_count(rows["frame_index"].nunique(), "frame")
                caption += f" Only the first {frame_count} with fish are drawn."
            uris = charts.plot_trajectories(_mark_gaps(rows), size, background, regions)
            types = dict.fromkeys(region.type for region in regions)
            legend = [(charts.get_region_color(name), name.capitalize()) for name in types]
            section.blocks.append(Figure(uris, f"Trajectories{suffix}", caption, width, legend))
        title = f"Occupancy{suffix}"
        caption = "The percentage of all detections in each square. Blank squares had none."
        section.blocks.append(Figure(charts.plot_occupancy(points, size), title, caption, width))
    return section


def _mark_gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by track, and mark the steps that skip a frame or touch an interpolated row."""
    rows = rows.sort_values("track_id", kind="stable")
    is_interpolated = has_any_flag(rows, "interpolated")
    skips_frame = (rows["frame_index"].diff() > 1) | has_any_flag(rows, "doubtful_link", "jump")
    return rows.assign(follows_gap=skips_frame | is_interpolated | np.roll(is_interpolated, 1))
