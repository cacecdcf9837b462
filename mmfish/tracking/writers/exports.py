"""Tracks as COCO results, as MOTChallenge text and as a video."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.io.media.sequences import FrameReader, FrameSequence
from mmfish.io.output_guard import OutputGuard
from mmfish.io.results.metadata import ResultMetadata
from mmfish.io.results.predictions import encode_coco_results
from mmfish.io.results.writer import JsonListEncoder
from mmfish.structures import Skeleton
from mmfish.tracking.blocks import BlockWriter, TrackBlock
from mmfish.tracking.frame_detections import DEFAULT_FPS
from mmfish.tracking.run_settings import RunSettings
from mmfish.tracking.writers.sleap import open_sleap_writer

TRAIL_SECONDS = 1.0


@contextmanager
def open_export(
    path: Path,
    guard: OutputGuard,
    metadata: ResultMetadata,
    settings: RunSettings,
    clip: FrameSequence,
    read_pixels: FrameReader | None,
) -> Iterator[BlockWriter]:
    """Write the format of the suffix of `path`, which is replaced when the context exits."""
    suffix = path.suffix.lower()
    with guard.replace_file(path) as scratch_path:
        if suffix == ".mp4" and read_pixels:
            writer = open_video_writer(scratch_path, metadata.skeleton, settings, read_pixels)
        elif suffix == ".slp":
            writer = open_sleap_writer(scratch_path, metadata.skeleton, clip.get_media())
        elif suffix == ".json":
            writer = open_coco_writer(scratch_path, metadata.category_ids)
        else:
            writer = open_mot_writer(scratch_path)
        with writer as write_block:
            yield write_block


@contextmanager
def open_coco_writer(path: Path, category_ids: Sequence[int]) -> Iterator[BlockWriter]:
    def iter_records(block: TrackBlock) -> Iterator[dict[str, Any]]:
        fish = replace(block.fish, scores=block.export_scores)
        for frame, rows in block.iter_frames():
            yield from encode_coco_results(frame.id, fish[rows], category_ids)

    encoder = JsonListEncoder(iter_records)
    with path.open("wb") as file:
        file.write(encoder.header)
        yield lambda block: file.write(encoder.encode_rows(block))
        file.write(encoder.footer)


@contextmanager
def open_mot_writer(path: Path) -> Iterator[BlockWriter]:
    """Write the MOTChallenge format, in which frames and pixel coordinates start at 1."""

    def write_block(block: TrackBlock) -> None:
        top_left, bottom_right = np.split(block.fish.boxes, 2, axis=1)
        boxes = np.hstack([top_left + 1, bottom_right - top_left]).round(2).tolist()
        columns = block.positions, block.fish.track_ids, boxes, block.export_scores
        for position, track_id, box, score in zip(*columns, strict=True):
            frame_number = block.frames[position].index + 1
            coordinates = (f"{value:.10g}" for value in box)
            cells = frame_number, track_id, *coordinates, f"{score:.3f}", -1, -1, -1
            print(*cells, sep=",", file=file)

    with path.open("w", encoding="utf-8") as file:
        yield write_block


@contextmanager
def open_video_writer(
    path: Path, skeleton: Skeleton, settings: RunSettings, read_pixels: FrameReader
) -> Iterator[BlockWriter]:
    from mmfish.visualization.track_video import TrackVideoWriter  # imports PyAV

    def write_block(block: TrackBlock) -> None:
        centers = block.columns.get("center_px", np.zeros(0))
        for frame, rows in block.iter_frames():
            seconds = frame.time * seconds_per_unit
            video.write_frame(read_pixels(frame.index), seconds, block.fish[rows], centers[rows])

    sequence, regions = settings.sequence, settings.analysis.regions
    seconds_per_unit = 1 if sequence.has_times else 1 / DEFAULT_FPS
    fps = 1 / (sequence.frame_interval * seconds_per_unit)
    trail_frames = sequence.count_frames(TRAIL_SECONDS)
    with TrackVideoWriter(path, skeleton, fps, trail_frames, regions) as video:
        yield write_block
