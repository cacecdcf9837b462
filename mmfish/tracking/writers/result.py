"""Measures frames that have track ids, and writes every table and export of the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from mmfish.io.results.metadata import ResultMetadata
from mmfish.tracking.analysis.analyzer import TrackAnalyzer
from mmfish.tracking.blocks import BlockWriter, compute_kinematics
from mmfish.tracking.frame_detections import FrameDetections
from mmfish.tracking.regions import select_regions
from mmfish.tracking.run_settings import RunSettings
from mmfish.tracking.writers.tables import TableWriter


def write_tracks(
    frames: Iterable[FrameDetections],
    settings: RunSettings,
    metadata: ResultMetadata,
    append: Callable[[str, bytes], object],
    block_writers: Sequence[BlockWriter],
    expiry: float = math.inf,
) -> TableWriter:
    """Write all rows, and set the counts in `metadata`.

    Args:
        frames: With track ids.
        append: Appends bytes to the table of the given name, which has its header.
        block_writers: The exports.
        expiry: The time without a detection after which a track id never returns. Its summaries
            are then written, instead of at the end.
    """
    sequence, analysis = settings.sequence, settings.analysis
    analyzer = TrackAnalyzer(analysis, sequence, metadata.species)
    tables = TableWriter(append, metadata.species, sequence.has_times, analyzer)
    arenas, metadata.frames = select_regions(analysis.regions, "arena"), 0
    has_headings = False
    for block in compute_kinematics(frames, sequence, settings.scale, arenas):
        for write_block in (tables.write_block, *block_writers):
            write_block(block)
        tables.write_summaries(block.frames[-1].time - expiry)
        metadata.frames, metadata.tracks = metadata.frames + len(block.frames), tables.track_count
        # Whether `angle_deg` was detected, or is inferred from the motion.
        has_headings = has_headings or any(np.isfinite(f.fish.headings).any() for f in block.frames)
    tables.write_summaries()
    metadata.settings["has_headings"] = has_headings
    return tables
