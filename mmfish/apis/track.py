"""Tracks the fish of a clip, and measures how they swim."""

from __future__ import annotations

import io
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.errors import MmfishError, validate_positive
from mmfish.inference.backends.graph import Runtime
from mmfish.inference.model import Model, validate_fish_size
from mmfish.inference.video_batch import is_video_batch, run_video_batch
from mmfish.io.files import to_path_list
from mmfish.io.frame_source import open_sequence
from mmfish.io.media.sequences import CameraSequence, FrameList, FrameSequence
from mmfish.io.regions import Region, parse_regions, read_regions
from mmfish.io.results.metadata import ResultMetadata, guard_result, write_metadata
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.progress import show_progress
from mmfish.tracking.analysis.settings import AnalysisSettings
from mmfish.tracking.arenas import filter_detections
from mmfish.tracking.detector import Detector
from mmfish.tracking.frame_detections import FrameDetections
from mmfish.tracking.id_assignment import assign_sequence_ids
from mmfish.tracking.inputs import (
    TrackingInput,
    align_orientations,
    check_source,
    describe_sequence,
    open_journal,
    read_detections,
    stop_on_interrupt,
)
from mmfish.tracking.run_settings import RunSettings
from mmfish.tracking.validation import assign_times, select_time_window, validate_frames
from mmfish.tracking.writers.exports import open_export
from mmfish.tracking.writers.outputs import open_tables, protect_tracks
from mmfish.tracking.writers.paths import TrackPaths
from mmfish.tracking.writers.result import write_tracks
from mmfish.tracking.writers.tables import read_track_table

if TYPE_CHECKING:
    import pandas as pd


_DEFAULTS = AnalysisSettings()

Regions = str | Path | Sequence[Region | dict[str, Any]] | None


@dataclass
class TrackingResult:
    """The result of `track`.

    Attributes:
        metadata: The content of OUT.meta.json, such as the skeleton and the species.
        tables: The path of each table, by the name that `to_dataframe` takes; empty without `out`.
        resumed: Whether an unfinished run was continued.
    """

    metadata: ResultMetadata
    tables: dict[str, Path] = field(default_factory=dict)
    resumed: bool = False
    _buffers: dict[str, bytearray] = field(default_factory=dict, repr=False)

    @property
    def frames(self) -> int:
        return self.metadata.frames

    @property
    def tracks(self) -> int:
        return self.metadata.tracks

    @property
    def problems(self) -> list[str]:
        """Frames and records that could not be used, and a `count` that is too low."""
        return self.metadata.problems

    def to_dataframe(self, table: str = "rows") -> pd.DataFrame:
        """Return a table.

        Args:
            table: "rows" (per fish and frame), "fish" (per track), "group" (per frame), "counts"
                (per species) or "behavior" (per track and time bin). With `regions` also "zones",
                "crossings" or "lines".
        """
        if table not in (names := list(self.tables or self._buffers)):
            raise MmfishError(f"table must be one of {', '.join(names)}, not {table!r}.")
        return read_track_table(self.tables.get(table) or io.BytesIO(self._buffers[table]))


def track(
    model: str | Path | Model | None,
    source: str | Path | int | Sequence[str | Path],
    out: str | Path | Sequence[str | Path] | None = None,
    *,
    fps: float | None = None,
    count: int | None = None,
    head: str | None = None,
    mm_per_px: float | None = None,
    scale: ScaleSource | None = None,
    min_score: float | None = None,
    fish_size: float | None = None,
    appearance: bool = True,
    reidentify: bool = False,
    keep_ids: bool = False,
    regions: Regions = None,
    start: float | None = None,
    end: float | None = None,
    bin_seconds: float = _DEFAULTS.bin_seconds,
    freezing_speed: float = _DEFAULTS.freezing_speed,
    burst_speed: float = _DEFAULTS.burst_speed,
    seconds: float | None = None,
    restart: bool = False,
    overwrite: bool = False,
    runtime: Runtime = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
) -> TrackingResult:
    """Track the fish of one clip, or of each of many videos.

    Args:
        model: A loaded model or its directory. None tracks the fish that `source` lists.
        source: A video, a directory of frames, a camera, labels, predictions, or the .csv of
            an earlier run. Or several videos, or a directory tree of videos.
        out: One or several of .csv, COCO .json, MOT .txt, .slp and .mp4. A killed run resumes when
            it is called again. Without `out` nothing is written, and the tables stay in memory.
        fps: The frame rate, which replaces the times of a video.
        count: The number of fish, if known; with arenas, in each that has no count of its own.
            At most `count` track ids are assigned.
        head: The name of the head keypoint. By default names decide, else the motion does.
        mm_per_px: A uniform scale.
        scale: Any fixed scale, instead of `mm_per_px`.
        min_score: Detections with a lower score are not used.
        fish_size: The typical body length in pixels.
        appearance: Whether color and contrast help to tell fish apart.
        reidentify: Learn each fish's appearance from the clip, and relink the whole clip by it.
        keep_ids: Use the track ids of the labels.
        regions: Arenas, ignored regions, zones and lines: a Labelme or list file, or a list.
        start: Use only the frames from this time on, in seconds.
        end: Use only the frames before this time.
        bin_seconds: The length of a time bin in the "behavior" table.
        freezing_speed: Body lengths per second below which a fish is still.
        burst_speed: Body lengths per second above which a burst starts.
        seconds: How long to record a camera. By default until Ctrl-C.
        restart: Discard an unfinished run.
        overwrite: Also replace files that were modified, or that mmfish did not write.
        runtime: The inference backend for a model directory.
        workers: The number of local processes for many videos. By default one per core.
        scheduler: The address or scheduler file of a Dask cluster, instead of local processes.

    Returns:
        The counts, the problems, and the tables through `to_dataframe`.
    """
    arguments = dict(locals())
    validate_positive(fps=fps, count=count, seconds=seconds, end=end, bin_seconds=bin_seconds)
    validate_positive(freezing_speed=freezing_speed, burst_speed=burst_speed)
    if start is not None and not 0 <= start < (end or math.inf):
        raise MmfishError(f"start (--start) must be at least 0 and less than end, not {start}.")
    validate_fish_size(fish_size)
    if keep_ids and (model is not None or count):
        raise MmfishError("keep_ids (--keep-ids) uses the ids of labels: pass no model or count.")
    if mm_per_px is not None and scale is not None:
        raise MmfishError("Pass mm_per_px or scale, not both.")
    scale = scale or ScaleSource.from_options(mm_per_px)
    if model is not None and is_video_batch(source, scheduler):
        batch = run_video_batch(track, arguments, "source", file_options=["regions"])
        return TrackingResult(batch.metadata, batch.tables, batch.resumed, batch.buffers)
    sources = [source] if isinstance(source, str | int) else to_path_list(source)
    if len(sources) != 1 or scheduler:
        raise MmfishError("Pass one source. Several, or scheduler, need a model and videos.")
    source = str(sources[0])
    is_live = check_source(source, model is not None, seconds)
    if reidentify and (keep_ids or is_live or not appearance):
        raise MmfishError(
            "reidentify (--reidentify) relinks a recording by appearance, so it cannot be combined "
            "with keep_ids, a camera or appearance=False (--no-appearance)."
        )
    analysis = AnalysisSettings(
        _load_regions(regions), start, end, bin_seconds, freezing_speed, burst_speed
    )
    requested = to_path_list([] if out is None else out)
    paths = TrackPaths(requested, regions is not None) if requested else None
    metadata = ResultMetadata(command="track", complete=False, live=is_live)
    result = TrackingResult(metadata, paths.tables if paths else {})

    with ExitStack() as stack:
        guard = None
        if paths:
            inputs = [None if is_live else source, model, regions]
            files = [item for item in inputs if isinstance(item, str | Path)]
            guard = stack.enter_context(
                guard_result(paths.all_files, "track", inputs=files, overwrite=overwrite)
            )
        if model is None:
            data = read_detections(Path(source), min_score, appearance)
        else:
            stop = stack.enter_context(stop_on_interrupt()) if is_live else None
            clip = CameraSequence(source, stop, seconds) if stop else open_sequence(source)
            detector = Detector(model, runtime, min_score, fish_size)
            journal = open_journal(paths, detector, clip, restart, overwrite) if paths else None
            data = TrackingInput(clip, detector, detector.iter_detections(clip, journal), journal)
            result.resumed = bool(journal and journal.is_resumed)
        if paths and not overwrite:
            protect_tracks(paths, result.resumed)
        if guard and isinstance(data.clip, FrameList):
            guard.check_inputs({frame.path for frame in data.clip.frames})
        scale = align_orientations(
            data, scale if scale.fixed else data.scale or scale, paths, reidentify
        )
        draws_video = any(path.suffix.lower() == ".mp4" for path in requested)
        read_pixels = data.clip.open_frame_reader() if draws_video else None

        frames = validate_frames(data.items, scale, metadata.problems)
        frames = assign_times(frames, data.clip, fps, metadata.problems)
        frames = stack.enter_context(closing(_report_frames(frames, data.clip, metadata)))
        frames = select_time_window(frames, start, end)
        frames = filter_detections(frames, analysis.regions) if analysis.regions else frames
        frames = frames if appearance else map(_remove_appearance, frames)
        try:
            frames, sequence = describe_sequence(frames, data, head, fish_size, metadata)
            _load_regions(regions, (metadata.width, metadata.height))
        except MmfishError:
            if data.journal and not result.resumed:
                data.journal.remove_file()
            raise
        settings = RunSettings(sequence, scale.fixed, analysis)
        settings.store_in(metadata)
        reader = data.clip.open_frame_reader() if reidentify else None
        frames, expiry = assign_sequence_ids(frames, settings, count, keep_ids, reader, metadata)

        with ExitStack() as exports:
            writers = [
                exports.enter_context(
                    open_export(path, guard, metadata, settings, data.clip, read_pixels)
                )
                for path in (paths.exports if paths else ())
                if guard
            ]
            append = open_tables(
                metadata, result.tables, result._buffers, guard, regions is not None
            )
            tables = write_tracks(frames, settings, metadata, append, writers, expiry)
        metadata.complete = True
        tables.log_warnings(sequence)
        if guard:
            write_metadata(guard, metadata)
        if data.journal:
            data.journal.remove_file()
    return result


def _load_regions(regions: Regions, image_size: tuple[int, int] = (0, 0)) -> list[Region]:
    if isinstance(regions, str | Path):
        return read_regions(regions, image_size)
    return parse_regions(regions or [], "regions", image_size)


def _report_frames(
    frames: Iterator[FrameDetections], clip: FrameSequence, metadata: ResultMetadata
) -> Generator[FrameDetections, None, None]:
    with show_progress("Tracking") as report_progress:
        for count, frame in enumerate(frames, 1):
            status = f"{count} frames, {metadata.tracks} tracks"
            report_progress(clip.get_progress(frame.index, frame.seconds), status)
            yield frame


def _remove_appearance(frame: FrameDetections) -> FrameDetections:
    return replace(frame, appearance_features=np.zeros_like(frame.appearance_features))
