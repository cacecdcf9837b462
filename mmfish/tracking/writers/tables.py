"""The tables: "rows" per fish and frame, "fish" per track, "group" per frame, and the analyses."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from mmfish.io.files import escape_invalid_utf8
from mmfish.io.results.predictions import BOX_COLUMNS, build_keypoint_cells, list_keypoint_columns
from mmfish.io.results.writer import encode_csv, round_cell
from mmfish.io.tables import unescape_formula
from mmfish.structures import VISIBLE, Skeleton
from mmfish.tracking.analysis.analyzer import TableRow, TrackAnalyzer, list_analysis_columns
from mmfish.tracking.blocks import ROW_FLAGS, Columns, TrackBlock
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.kinematics import MAX_UNVERIFIED_FREQUENCY
from mmfish.tracking.summaries import (
    GROUP_FIELDS,
    RATE_MEASURES,
    TRACK_FIELDS,
    TrackStatsAccumulator,
    compute_group_stats,
    get_column_name,
)

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

ROW_MEASURES = (
    *("score", "x_px", "y_px", "x_mm", "y_mm", "angle", "length_px", "length_mm"),
    *RATE_MEASURES,
)
BBOX_COLUMNS = tuple(f"bbox_{side}_px" for side in ("left", "top", "right", "bottom"))
# These follow the keypoints, so that the earlier columns keep their positions.
EXTRA_MEASURES = (
    *BBOX_COLUMNS,
    *BOX_COLUMNS,
    "link_confidence",
    "wall_distance_px",
    "wall_distance_mm",
)
_EXTRA_FIELDS = (*EXTRA_MEASURES, "arena")
_TEXT_COLUMNS = ("image", "species", "flags", "arena", "zone", "line", "site", "video")
_FIELDS = {
    "rows": ("image", "frame", "time_s", "track_id", "species", *ROW_MEASURES, "flags"),
    "fish": TRACK_FIELDS,
    "group": ("image", "image_id", "frame", "time_s", *GROUP_FIELDS),
}


def list_point_columns(skeleton: Skeleton) -> list[str]:
    """Return the x, y and visibility column of each keypoint in the rows table."""
    return list_keypoint_columns(skeleton, (*_FIELDS["rows"], *_EXTRA_FIELDS))


def list_columns(skeleton: Skeleton, has_times: bool) -> dict[str, list[str]]:
    """Return the column names of each table."""
    headers = {
        table: [get_column_name(field, has_times) for field in fields]
        for table, fields in _FIELDS.items()
    }
    headers["rows"] += [*list_point_columns(skeleton), *_EXTRA_FIELDS]
    return headers | list_analysis_columns(has_times)


def encode_headers(skeleton: Skeleton, has_times: bool) -> dict[str, bytes]:
    """Return the first line of each table."""
    return {name: encode_csv([row]) for name, row in list_columns(skeleton, has_times).items()}


def read_track_table(source: Path | IO[bytes]) -> pd.DataFrame:
    """Read a table as `TableWriter` wrote it, without the spreadsheet escaping of its text."""
    import pandas as pd

    converters = dict.fromkeys(_TEXT_COLUMNS, unescape_formula)
    table = pd.read_csv(source, converters=converters, keep_default_na=False, na_values=[""])
    for name in {"flags", "arena"} & set(table):
        table[name] = table[name].astype("string").fillna("").astype(str)
    return table.rename(columns=unescape_formula)


class TableWriter:
    """Appends whole blocks, so the tables can be read at any time.

    Args:
        append: Appends bytes to the table of the given name, which has its header.
        species: The name of each category index.
        has_times: Whether times are seconds or frame indices.
        analyzer: Gives the rows of the analysis tables.
    """

    def __init__(
        self,
        append: Callable[[str, bytes], object],
        species: Sequence[str],
        has_times: bool,
        analyzer: TrackAnalyzer | None = None,
    ) -> None:
        self._append, self._species = append, np.array(species, object)
        self._stats, self._analyzer = TrackStatsAccumulator(has_times), analyzer
        self._aliased_count, self._doubtful_count, self._max_tail_beat = 0, 0, 0.0

    @property
    def track_count(self) -> int:
        return self._stats.track_count

    def write_block(self, block: TrackBlock) -> None:
        images = [escape_invalid_utf8(frame.path) for frame in block.frames]
        times = [None if f.seconds is None else round(f.seconds, 6) for f in block.frames]
        indices = [frame.index for frame in block.frames]
        frame_times = np.array(indices if times[0] is None else times, float)
        rows: Columns = {}
        group = {"count": np.zeros(len(images), int)}
        if len(block.fish):
            rows = self._build_columns(block)
            rows["image"] = np.array(images, object)[block.positions]
            rows["frame"] = np.array(indices)[block.positions]
            rows["time_s"] = np.array(times, object)[block.positions]
            rows["time"] = frame_times[block.positions]
            first, last = (
                zip(*(rows[field].tolist() for field in fields), strict=True)
                for fields in (_FIELDS["rows"], _EXTRA_FIELDS)
            )
            keypoints = build_keypoint_cells(block.fish, block.fish.visibility == VISIBLE)
            parts = zip(first, keypoints, last, strict=True)
            self._append("rows", encode_csv([*a, *b, *c] for a, b, c in parts))
            self._stats.add_rows(rows)
            group = compute_group_stats(rows, block.positions, len(images))
        if self._analyzer:
            self._analyzer.add_frames(frame_times, block.positions, rows)
        missing = np.full(len(images), np.nan)
        values = [map(round_cell, group.get(field, missing).tolist()) for field in GROUP_FIELDS]
        image_ids = [frame.id for frame in block.frames]
        self._append(
            "group", encode_csv(zip(images, image_ids, indices, times, *values, strict=True))
        )

    def write_summaries(self, before: float = math.inf) -> None:
        """Write the tracks that ended before a time. The default ends the run, with its totals."""
        summaries = self._stats.pop_summaries(before)
        self._write_rows(("fish", list(summary.values())) for summary in summaries)
        for summary in summaries:
            self._aliased_count += "aliased_beat" in summary["flags"]
            self._doubtful_count += summary["doubtful_links"]
            self._max_tail_beat = np.fmax(self._max_tail_beat, summary["tail_beat"])
        if self._analyzer:
            species = [(summary["track_id"], summary["species"]) for summary in summaries]
            self._write_rows(self._analyzer.finish_tracks(species))
            if before == math.inf:
                self._write_rows(self._analyzer.iter_totals())

    def log_warnings(self, sequence: SequenceInfo) -> None:
        """Warn of doubtful links, and of a frame rate that is low for the tail beats."""
        if self._doubtful_count:
            logger.warning(
                "%d link(s) across a gap or crossing have the flag doubtful_link: the fish may "
                "have exchanged ids. If individuals matter, pass reidentify=True (--reidentify) or "
                "correct them with `mmfish review`.",
                self._doubtful_count,
            )
        if self._aliased_count:
            logger.warning(
                "The tail beat of %d track(s) may be aliased: the frame rate is too low for it. "
                "They have the flag aliased_beat and no frequency. Use 4 or more frames a beat.",
                self._aliased_count,
            )
        elif self._max_tail_beat * sequence.frame_interval > MAX_UNVERIFIED_FREQUENCY:
            logger.warning(
                "The fastest tail beat has fewer than 4 frames per cycle, and may be aliased. "
                "Confirm it at a higher frame rate."
            )

    def _write_rows(self, rows: Iterable[TableRow]) -> None:
        tables: dict[str, list[list[Any]]] = defaultdict(list)
        for name, cells in rows:
            tables[name].append(list(map(round_cell, cells)))
        for name, table_rows in tables.items():
            self._append(name, encode_csv(table_rows))

    def _build_columns(self, block: TrackBlock) -> Columns:
        """Round the measurements as the table stores them, so that summaries agree with it."""
        fish, measures = block.fish, {**block.columns, "score": block.fish.scores}
        for unit in ("px", "mm"):
            centers = measures[f"center_{unit}"]
            measures[f"x_{unit}"] = centers.real
            measures[f"y_{unit}"] = np.where(np.isnan(centers), np.nan, centers.imag)
        measures["angle"] = measures["angle"].round(2) % 360
        # Rounded down, so that a doubtful link stays below the threshold.
        measures["link_confidence"] = np.floor(1000 * measures["link_confidence"] + 1e-9) / 1000
        measures |= zip(BBOX_COLUMNS, fish.boxes.T, strict=True)
        measures |= zip(BOX_COLUMNS, fish.rotated_boxes.T, strict=True)
        names = *ROW_MEASURES, *EXTRA_MEASURES
        values = np.stack([measures[name] for name in names])
        values = np.where(np.abs(values) < 10, values.round(4), values.round(2))
        flags = [
            " ".join(flag for flag, is_set in zip(ROW_FLAGS, row, strict=True) if is_set)
            for row in np.column_stack([measures[flag] for flag in ROW_FLAGS]).tolist()
        ]
        return {
            **dict(zip(names, values, strict=True)),
            "track_id": fish.track_ids,
            "species": self._species[fish.categories],
            "flags": np.array(flags, object),
            "arena": measures["arena"],
            "body_length": measures["body_length"],
        }
