"""A result of `track`, read back as detections, and rewritten with corrected identities."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from mmfish.errors import MmfishError
from mmfish.geometry.boxes import MIN_KEYPOINT_BOX_ASPECT
from mmfish.geometry.points import compute_spans, to_complex
from mmfish.io.dataframes import TEXT_COLUMNS, read_dataframe
from mmfish.io.files import VIDEO_SUFFIXES
from mmfish.io.frame_source import open_sequence
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.media.frames import NO_FISH
from mmfish.io.media.sequences import FrameList
from mmfish.io.named_columns import normalize_name
from mmfish.io.regions import Region
from mmfish.io.results.metadata import (
    ResultMetadata,
    find_metadata,
    get_metadata_path,
    guard_result,
    write_metadata,
)
from mmfish.io.results.predictions import BOX_COLUMNS
from mmfish.shape import ShapeModel, fit_shape_model
from mmfish.shape.skeleton_inference import HeadSource
from mmfish.structures import HIDDEN, VISIBLE, Fish, Frame
from mmfish.tracking.appearance import extract_appearance_features
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.label_detections import symmetrize_shape
from mmfish.tracking.links import mark_jumps
from mmfish.tracking.midlines import BOX_MARGIN, compute_body_boxes, compute_midlines
from mmfish.tracking.run_settings import RunSettings, read_analysis_settings, read_scale, read_shape
from mmfish.tracking.summaries import parse_flag_columns
from mmfish.tracking.validation import INTERVAL_SAMPLE_FRAMES
from mmfish.tracking.writers.exports import open_export
from mmfish.tracking.writers.paths import SUFFIXES, TrackPaths
from mmfish.tracking.writers.result import write_tracks
from mmfish.tracking.writers.tables import (
    BBOX_COLUMNS,
    encode_headers,
    list_columns,
    list_point_columns,
)

SHAPE_SAMPLE_COUNT = 5000  # fish to which a shape model is fitted; bounds the time


@dataclass
class StoredTracks:
    path: Path  # the first output, beside which the metadata and the tables are
    metadata: ResultMetadata
    rows: pd.DataFrame
    frames: pd.DataFrame  # the group table, which also lists the frames without fish

    @property
    def regions(self) -> list[Region]:
        return read_analysis_settings(self.metadata).regions


def find_result(path: str | Path) -> tuple[Path, ResultMetadata]:
    """Return the first output and the metadata of the run of `track` that wrote the file `path`."""
    path = Path(path)
    metadata = find_metadata(path)
    if metadata is None or metadata.command != "track":
        raise MmfishError(f"{path} is not a result of `mmfish track` with its .meta.json.")
    outputs = path, *(path.parent / name for name in metadata.files)
    return next(
        (output for output in outputs if get_metadata_path(output).is_file()), path
    ), metadata


def read_tracks(path: str | Path) -> StoredTracks:
    """Read the result that includes the file `path`. Columns that it lacks are empty."""
    path, metadata = find_result(path)
    if not metadata.complete:
        raise MmfishError(f"{path} is unfinished. Repeat its `mmfish track` command to finish it.")
    if getattr(metadata, "videos", None):
        raise MmfishError(f"{path} combines several videos. Give a result in {path}.per-video.")
    columns = list_columns(metadata.skeleton, metadata.time_unit == "s")
    rows, frames = (
        _read_table(path.parent / metadata.tables[name], columns[name], keys)
        for name, keys in (("rows", ["frame", "track_id"]), ("group", ["frame", "image_id"]))
    )
    return StoredTracks(path, metadata, rows, frames.sort_values("frame", ignore_index=True))


def rewrite_tracks(
    stored: StoredTracks, rows: pd.DataFrame, *, draw_video: bool = True, overwrite: bool = False
) -> None:
    """Interpolate and measure corrected rows, and replace every file of the result.

    Args:
        stored: The result. It is not modified.
        rows: Some or all of `stored.rows`, with any `track_id`, `species` and `link_confidence`.
        draw_video: Also draw the result's .mp4 again, if it has one.
        overwrite: Also replace files that were modified after mmfish wrote them.
    """
    metadata, detections = (
        copy.deepcopy(stored.metadata),
        StoredDetections(replace(stored, rows=rows)),
    )
    if duplicate := detections.find_duplicate():
        raise MmfishError("{}: track {} is twice in frame {}.".format(stored.path, *duplicate))
    settings = detections.restore_settings()
    metadata.species, metadata.category_ids = detections.species, detections.category_ids
    settings.store_in(metadata)
    directory = stored.path.parent
    outputs = [
        directory / name
        for name in {metadata.tables["rows"], *metadata.files} - {f"{stored.path.name}.rows.csv"}
        if name == metadata.tables["rows"] or Path(name).suffix.lower() in SUFFIXES[1:]
    ]
    paths = TrackPaths(
        list(dict.fromkeys([stored.path, *sorted(outputs)])), "zones" in metadata.tables
    )
    exports = [path for path in paths.exports if draw_video or path.suffix.lower() != ".mp4"]
    headers = encode_headers(metadata.skeleton, settings.sequence.has_times)
    tables = {name: bytearray(headers[name]) for name in paths.tables}
    with guard_result(paths.all_files, "track", overwrite=overwrite) as guard:
        with ExitStack() as stack:
            clip, writers = detections.source, []
            for path in exports:
                read_pixels = None
                if path.suffix.lower() == ".mp4":
                    read_pixels = open_sequence(metadata.source).open_frame_reader()
                export = open_export(path, guard, metadata, settings, clip, read_pixels)
                writers.append(stack.enter_context(export))
            frames = mark_jumps(detections.iter_detections(), settings.sequence)
            write_tracks(
                frames, settings, metadata, lambda name, data: tables[name].extend(data), writers
            )
        for name, path in paths.tables.items():
            guard.write_bytes(path, bytes(tables[name]))
            metadata.tables[name] = guard.get_relative_name(path)
        write_metadata(guard, metadata)


class StoredDetections:
    """Offers what `Detector` does, for the rows of a result that are not interpolated."""

    def __init__(self, stored: StoredTracks, min_score: float | None = None) -> None:
        self._stored = stored
        metadata, rows = stored.metadata, stored.rows
        is_interpolated = parse_flag_columns(rows["flags"].to_numpy())["interpolated"]
        rows = rows[~is_interpolated & ~(rows["score"] < (min_score or 0))]
        self._rows = rows.sort_values(["frame", "track_id"], ignore_index=True)
        if len(unlisted := rows["frame"][~rows["frame"].isin(stored.frames["frame"])]):
            raise MmfishError(f"{stored.path}: its group table lacks frame {unlisted.iloc[0]}.")
        self.skeleton, self.min_score = metadata.skeleton, min_score or metadata.min_score or 0
        self.head_source: HeadSource = metadata.settings.get("head_source", "given")
        self.species = list(dict.fromkeys([*metadata.species, *rows["species"]]))
        next_id, known_count = max(metadata.category_ids, default=0) + 1, len(metadata.category_ids)
        new_ids = range(next_id, next_id + len(self.species) - known_count)
        self.category_ids = [*metadata.category_ids, *new_ids]
        self._fish = self._build_fish()

    @cached_property
    def shape(self) -> ShapeModel | None:
        """Earlier versions did not store the shape model, so it is fitted to their rows."""
        if "shape" in self._stored.metadata.settings:
            return read_shape(self._stored.metadata)
        if not (compute_spans(self._fish.keypoints) > 0).any():
            return None
        step = len(self._fish) // SHAPE_SAMPLE_COUNT + 1
        fish, centers = (
            self._fish[::step],
            to_complex(self._rows[["x_px", "y_px"]].to_numpy()[::step]),
        )
        shape = fit_shape_model(fish.keypoints, self.skeleton)
        return min(
            (shape, symmetrize_shape(shape)),  # a side view or a top view
            key=lambda item: np.nanmean(
                np.abs(compute_midlines(fish, item).mean(axis=1) - centers)
            ),
        )

    @cached_property
    def source(self) -> FrameList:
        table, source = self._stored.frames, Path(self._stored.metadata.source)
        is_video = source.suffix.lower() in VIDEO_SUFFIXES
        has_pages = is_video or table["image"].duplicated().any()
        frames = [
            Frame(
                source if is_video else Path(image),
                0,
                0,
                NO_FISH,
                key,
                index if has_pages else None,
            )
            for image, key, index in table[["image", "image_id", "frame"]].itertuples(index=False)
        ]
        return FrameList(source, frames, table["frame"].tolist())

    def find_duplicate(self) -> list[int]:
        """Return the track id and frame of a row that repeats them; empty if there is none."""
        keys = self._rows[["track_id", "frame"]]
        return keys[keys.duplicated()].to_numpy()[:1].ravel().tolist()

    def restore_settings(self) -> RunSettings:
        metadata = self._stored.metadata
        is_head_known = self.shape is None or self.head_source != "guess"
        sequence = SequenceInfo.from_frames(
            list(islice(self.iter_detections(), INTERVAL_SAMPLE_FRAMES)),
            self.shape,
            None,
            is_head_known,
        )
        names = {"frame_interval", "fish_size", "reference_length"} & set(metadata.settings)
        sequence = replace(sequence, **{name: metadata.settings[name] for name in names})
        return RunSettings(sequence, read_scale(metadata), read_analysis_settings(metadata))

    def iter_detections(self, appearance: bool = False) -> Iterator[FrameDetections]:
        """Yield every frame, with its track ids and links, and without appearance features."""
        table, metadata = self._stored.frames, self._stored.metadata
        flags = parse_flag_columns(self._rows["flags"].to_numpy())
        confidences = self._rows["link_confidence"].to_numpy(float)
        starts, stops = (
            self._rows["frame"].searchsorted(table["frame"], s) for s in ("left", "right")
        )
        records = table[["image", "image_id", "frame", "time_s"]].itertuples(index=False)
        for (image, image_id, index, seconds), start, stop in zip(
            records, starts, stops, strict=True
        ):
            rows = np.arange(start, stop)
            fish = self._fish[rows]
            pairs = zip(fish.track_ids.tolist(), confidences[rows].tolist(), strict=True)
            yield FrameDetections(
                *(Path(image), image_id, index, seconds if metadata.time_unit == "s" else None),
                size=(metadata.width, metadata.height),
                fish=fish,
                appearance_features=extract_appearance_features(None, np.zeros((len(fish), 0))),
                flipped_track_ids=tuple(fish.track_ids[flags["flipped"][rows]].tolist()),
                link_confidences={key: value for key, value in pairs if value >= 0},
                jumped_track_ids=tuple(fish.track_ids[flags["jump"][rows]].tolist()),
            )

    def _build_fish(self) -> Fish:
        rows = self._rows
        points = rows[list_point_columns(self.skeleton)].to_numpy(float)
        points = points.reshape(len(rows), len(self.skeleton), 3)
        has_headings = self._stored.metadata.settings.get("has_headings", True)
        fish = Fish.create(
            points[..., :2],
            visibility=np.where(points[..., 2] == 1, VISIBLE, HIDDEN),
            boxes=rows[list(BBOX_COLUMNS)],
            rotated_boxes=rows[list(BOX_COLUMNS)],
            headings=rows["angle_deg"] if has_headings else None,
            scores=rows["score"],
            categories=pd.Index(self.species).get_indexer(rows["species"]),
            track_ids=rows["track_id"],
        )
        # Earlier versions stored no boxes.
        is_missing, has_points = np.isnan(fish.boxes[:, 0]), fish.labeled.any(axis=1)
        fish.boxes[is_missing & has_points] = compute_body_boxes(
            fish[is_missing & has_points], BOX_MARGIN
        )
        x, y, lengths, angles = rows[["x_px", "y_px", "length_px", "angle_deg"]].to_numpy(float).T
        axes = np.column_stack(
            [x, y, lengths, MIN_KEYPOINT_BOX_ASPECT * lengths, np.nan_to_num(angles)]
        )
        fish.rotated_boxes[is_missing & (lengths > 0)] = axes[is_missing & (lengths > 0)]
        fish.boxes = compute_upright_boxes(fish)
        fish.boxes = np.where(np.isnan(fish.boxes), np.column_stack([x, y, x, y]), fish.boxes)
        return fish


def _read_table(path: Path, columns: list[str], keys: list[str]) -> pd.DataFrame:
    """Return `columns` under their exact names; those in `keys` as integers."""
    names = list(map(normalize_name, columns))
    table = read_dataframe(path, ["frame"], names.__contains__).reindex(columns=names)
    for key in keys:
        if not (table[key] % 1 == 0).all() or (table[key] < 0).any():
            raise MmfishError(f"{path} needs a whole number in each row of the column {key}.")
    texts = {
        n: table[n].astype("string").fillna("").astype(str) for n in TEXT_COLUMNS if n in names
    }
    return table.assign(**texts).astype(dict.fromkeys(keys, int)).set_axis(columns, axis=1)
