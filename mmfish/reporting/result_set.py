"""A result joined with its metadata: the processed frames, and the fish in each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from mmfish.errors import MmfishError
from mmfish.geometry.points import to_xy
from mmfish.io.dataframes import map_text, read_dataframe
from mmfish.io.files import make_natural_sort_key
from mmfish.io.results.combined import VIDEO_COLUMNS
from mmfish.io.results.metadata import ResultMetadata, VideoRecord, find_metadata
from mmfish.morphometry.flags import flag_cut, flag_hidden_point, is_excluded, parse_flags
from mmfish.reporting.formatting import format_count, shorten_paths
from mmfish.reporting.reading import get_points, read_coco_rows, read_table_rows, tabulate_frames
from mmfish.structures import HIDDEN, VISIBLE

_FRAME_COLUMNS = ["image", "frame", "time_s"]


@dataclass
class ResultSet:
    path: Path
    metadata: ResultMetadata  # the defaults if `has_metadata` is False
    has_metadata: bool
    frames: pd.DataFrame  # a row per image or video frame, in natural order, with `fish_count`
    rows: pd.DataFrame  # a row per fish and frame, sorted by `frame_index` into `frames`
    has_flags: bool  # whether the result has a flags column
    lists_empty_frames: bool
    warnings: list[str]

    @property
    def is_tracked(self) -> bool:
        return "track_id" in self.rows

    @property
    def is_stereo(self) -> bool:
        return "range_mm" in self.rows

    @property
    def has_combined_tracks(self) -> bool:
        """Whether `track_id` was renumbered over many videos; `video_track_id` is the original."""
        return "video_track_id" in self.rows

    @cached_property
    def recordings(self) -> list[np.ndarray]:
        """The frame indices of each video, and of all still images together. Longest first."""
        is_single = self.frames["frame"].isna() | (self.is_tracked and not self.has_combined_tracks)
        keys = self.frames["image"].cat.codes.mask(is_single, -1)
        groups = keys.groupby(keys).indices.values()
        return sorted(groups, key=lambda indices: (-len(indices), indices[0]))

    @cached_property
    def image_names(self) -> dict[str, str]:
        names = {path: f"{video.site}/{video.video}" for path, video in self._videos.items()}
        return shorten_paths(self.frames["image"].cat.categories) | names

    @cached_property
    def _videos(self) -> dict[str, VideoRecord]:
        return {video.path.strip(): video for video in self.metadata.videos}

    def get_recording_metadata(self, frame_indices: np.ndarray) -> ResultMetadata:
        """Return the metadata with the settings of one of `recordings`, such as its regions."""
        video = self._videos.get(self.frames["image"][frame_indices[0]])
        settings = self.metadata.settings | (video.settings if video else {})
        return msgspec.structs.replace(self.metadata, settings=settings)

    def get_frame_rows(self, frame_index: int) -> pd.DataFrame:
        start, stop = self.rows["frame_index"].searchsorted([frame_index, frame_index + 1])
        return self.rows.iloc[start:stop]

    def format_frame_name(self, frame_index: int) -> str:
        image, number = self.frames.loc[frame_index, ["image", "frame"]]
        name = self.image_names[image]
        return name if np.isnan(number) else f"{name} frame {number:.0f}".strip()

    def format_fish_name(self, row_index: int) -> str:
        noun, column = ("track", "track_id") if self.is_tracked else ("fish", "fish")
        row = self.rows.loc[row_index]
        name = self.format_frame_name(row["frame_index"])
        number = row.get("video_track_id", row.get(column))
        return name if pd.isna(number) else f"{name}, {noun} {number:.0f}"

    def format_recording_name(self, frame_indices: np.ndarray) -> str:
        first, last = map(self.image_names.get, self.frames["image"].iloc[frame_indices[[0, -1]]])
        return f"{first}" if first == last else f"{first} to {last}"


def read_result_set(path: Path) -> ResultSet:
    """Read the result at `path`, with its metadata, its other tables and its saved review."""
    if not path.is_file():
        raise MmfishError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    stored_metadata = find_metadata(path)
    metadata = stored_metadata or ResultMetadata(command="measure")
    rows = _read_rows(get_rows_path(path, metadata), metadata)
    is_from_track = "track_id" in rows and "range_mm" not in rows  # `measure` tracks stereo video
    if stored_metadata and is_from_track != (metadata.command == "track"):
        raise MmfishError(
            f"{path} does not match its .meta.json, which is from `{metadata.command}`. "
            "Move that file away for a report without it."
        )
    has_flags = "flags" in rows
    for name in {"frame", "time_s", "length_px", "length_mm"} - set(rows):
        rows[name] = np.nan
    _normalize_text(rows)
    listed = _read_group_table(path, metadata) if is_from_track else tabulate_frames(metadata)
    warnings = []
    written_count = listed["count"].sum()
    if metadata.complete and len(listed) >= max(metadata.frames, 1) and written_count != len(rows):
        warnings.append(
            f"The result was edited: it has {format_count(len(rows), 'row')} where mmfish wrote "
            f"{written_count:,.0f}. Pictures that lost all their rows are left out."
        )
    if metadata.command == "predict" and any(path.parent.glob(f"*{path.suffix}.review")):
        from mmfish.reporting.reviews import apply_review

        listed, rows, notes = apply_review(path, metadata.skeleton, listed, rows)
        warnings += notes
        _normalize_text(rows)

    if "track_id" in rows and not is_from_track and rows["track_id"].isna().any():
        count = format_count(int(rows["track_id"].isna().sum()), "flagged detection")
        warnings.append(f"Not counted: {count} without a track.")
        rows, listed = rows.dropna(subset="track_id", ignore_index=True), listed.assign(count=0)

    if is_from_track and set(VIDEO_COLUMNS) <= set(rows):
        rows["video_track_id"] = rows["track_id"]
        groups = rows.groupby([*VIDEO_COLUMNS, "track_id"], observed=True)
        rows["track_id"] = (groups.ngroup() + 1.0).where(rows["track_id"].notna())
    frames = _join_frames(path, listed, rows)
    if "track_id" in rows:
        for side in ("width", "height"):
            sizes = {video.path: getattr(video, side) for video in metadata.videos}
            frames[side] = frames["image"].map(sizes).astype(float).fillna(getattr(metadata, side))
    rows["length_kind"] = map_text(rows["length_kind"], lambda kind: kind or metadata.length_kind)
    centers = get_points(rows)
    midpoints = (get_points(rows, "head_") + get_points(rows, "tail_")) / 2
    rows["x_px"], rows["y_px"] = to_xy(np.where(np.isnan(centers), midpoints, centers)).T
    if metadata.command == "predict":
        _add_keypoint_flags(rows, frames)
    rows["is_excluded"] = match_flags(rows, is_excluded)
    lists_empty_frames = bool(len(listed) or (metadata.frames and "track_id" not in rows))
    return ResultSet(
        path, metadata, bool(stored_metadata), frames, rows, has_flags, lists_empty_frames, warnings
    )


def get_table_path(path: Path, metadata: ResultMetadata, role: str) -> Path:
    """Return a table of `track`: under its recorded name, unless all the files were renamed."""
    default = path.with_name(f"{path.name}.{role}.csv")
    is_renamed = path.name not in {*metadata.files, *metadata.tables.values()} and default.is_file()
    return default if is_renamed else path.parent / metadata.tables.get(role, default.name)


def get_rows_path(path: Path, metadata: ResultMetadata) -> Path:
    """Return `path`, or the rows table of its `track` run if `path` is another output of that."""
    is_export = metadata.tables and path.suffix.lower() != ".csv"
    return get_table_path(path, metadata, "rows") if is_export else path


def match_flags(table: pd.DataFrame, predicate: Callable[[set[str]], object]) -> np.ndarray:
    """Return (N,) the value of `predicate` for the set of flags in each row."""
    flags = table["flags"].cat
    return np.array([bool(predicate(parse_flags(c))) for c in flags.categories], bool)[flags.codes]


def has_any_flag(table: pd.DataFrame, *names: str) -> np.ndarray:
    return match_flags(table, set(names).intersection)


def _read_rows(path: Path, metadata: ResultMetadata) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_coco_rows(path, metadata)
    if suffix in (".csv", ".tsv", ".txt"):
        return read_table_rows(path, metadata.skeleton)
    raise MmfishError(f"{path}: give the .csv or .json of `predict`, `measure` or `track`.")


def _normalize_text(rows: pd.DataFrame) -> None:
    for name in ("image", "species", "length_kind", "flags"):
        rows[name] = map_text(rows[name] if name in rows else pd.Series(np.nan, rows.index))


def _read_group_table(path: Path, metadata: ResultMetadata) -> pd.DataFrame:
    """Return the tracked frames, including those without fish. Its statistics are not used."""
    names, table_path = [*_FRAME_COLUMNS, "count"], get_table_path(path, metadata, "group")
    table = pd.DataFrame(columns=["frame"], dtype=float)
    if table_path.is_file():
        table = read_dataframe(table_path, ["frame"], names.__contains__)
    if "frame" not in table:
        raise MmfishError(f"{table_path} needs a column named frame.")
    return table.reindex(columns=names)


def _join_frames(path: Path, listed: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the frames in `listed` or `rows`. Sort `rows` in place, and add `frame_index`.

    The fish are counted from `rows`, because a user may have corrected them.
    """
    is_tracked = "track_id" in rows
    keys = ["frame"] if is_tracked and "video_track_id" not in rows else ["image", "frame"]
    frames = pd.concat([listed, rows[_FRAME_COLUMNS].drop_duplicates(keys)], ignore_index=True)
    frames = frames.assign(image=map_text(frames["image"])).drop_duplicates(keys)
    numbers, images = frames["frame"], frames["image"].cat
    if len(invalid := numbers[(numbers % 1 > 0) | (numbers < 0)]):
        raise MmfishError(f"{path}: {invalid.iloc[0]:g} is not a frame number.")
    is_incomplete = rows[["frame", "track_id"]].isna() if is_tracked else rows[["image"]] == ""
    if is_incomplete.any(axis=None):
        required = " or ".join(is_incomplete)
        raise MmfishError(f"{path} has a row with no {required}. Fill it in, or delete the row.")
    frames["image"] = images.reorder_categories(
        sorted(images.categories, key=make_natural_sort_key)
    )
    frames = frames.sort_values(keys, na_position="first", ignore_index=True)

    indices = rows[keys].merge(frames[keys].reset_index(), how="left")["index"].to_numpy(int)
    frames["fish_count"] = np.bincount(indices, minlength=len(frames))
    # A frame that lost all its rows was filtered out, and is not a frame without fish.
    is_kept = ((frames["fish_count"] > 0) | ~(frames["count"] > 0)).to_numpy()
    rows["frame_index"] = (is_kept.cumsum() - 1)[indices]
    fish_numbers = rows.get("track_id" if is_tracked else "fish", rows["frame_index"])
    order = np.lexsort((fish_numbers, rows["frame_index"]))
    for name in rows:  # one at a time, so that the table is never in memory twice
        rows[name] = rows[name].array.take(order)
    return frames[is_kept].reset_index(drop=True)


def _add_keypoint_flags(rows: pd.DataFrame, frames: pd.DataFrame) -> None:
    """Add the flags that follow from the head and tail alone, since `predict` writes none."""
    ends = to_xy(np.column_stack([get_points(rows, "head_"), get_points(rows, "tail_")]))
    sizes = frames[["width", "height"]].replace(0, np.nan).to_numpy(float)[rows["frame_index"]]
    is_cut = flag_cut(ends, rows["length_px"].to_numpy(), sizes)
    is_hidden = (rows.reindex(columns=["head_visible", "tail_visible"]) == 0).to_numpy()
    has_hidden_point = flag_hidden_point(np.where(is_hidden, HIDDEN, VISIBLE))
    added = np.array(["", " cut", " hidden_point", " cut hidden_point"], object)
    cells = rows["flags"].astype(object) + added[is_cut + 2 * has_hidden_point]
    rows["flags"] = map_text(cells, lambda cell: " ".join(sorted(parse_flags(cell))))
