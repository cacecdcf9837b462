"""Relinks a whole clip by the appearance of its individuals, which it learns from that clip."""

from __future__ import annotations

import logging
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.atomic import translate_disk_errors
from mmfish.io.media.sequences import FrameReader
from mmfish.io.regions import Region
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.regions import PolygonIndex, compute_box_centers
from mmfish.tracking.reidentify.identities import identify_segments
from mmfish.tracking.reidentify.relabeling import Relabeler
from mmfish.tracking.reidentify.segments import SegmentCollector

logger = logging.getLogger(__name__)

MAX_UNREADABLE_FRAMES = 100  # at the start, after which the images are taken to be missing


def reidentify_tracks(
    frames: Iterable[FrameDetections],
    sequence: SequenceInfo,
    read_pixels: FrameReader,
    counts: Sequence[int | None] = (None,),
    arenas: Sequence[Region] = (),
) -> Iterator[FrameDetections]:
    """Read all of `frames`, then yield them with an id per individual and new link confidences.

    The frames wait in a temporary file. Memory grows only with the number of links.

    Args:
        frames: The output of `assign_track_ids`.
        sequence: Describes them.
        read_pixels: Returns the image of a frame.
        counts: The number of fish in each arena, or in the clip; None or 0 if unknown.
        arenas: If there are any, an id stays in one of them.
    """
    collector, has_pixels = SegmentCollector(sequence), False
    arena_index = PolygonIndex(arenas)
    with tempfile.TemporaryFile() as spool:
        for frame in frames:
            pixels = read_pixels(frame.index) if collector.needs_pixels else None
            has_pixels |= pixels is not None
            if not has_pixels and collector.frame_count >= MAX_UNREADABLE_FRAMES:
                break
            arena_indices = arena_index.find_polygons(compute_box_centers(frame.fish)).clip(0)
            indices = collector.add_frame(frame, arena_indices, pixels)
            with translate_disk_errors(Path(tempfile.gettempdir())):
                pickle.dump((frame, indices), spool)
        if collector.frame_count and not has_pixels:
            raise MmfishError(
                f"reidentify (--reidentify) needs the images, but {frame.path} cannot be read."
            )
        spool.seek(0)
        stored = (pickle.load(spool) for _ in range(collector.frame_count))
        if not collector.segments:
            yield from (frame for frame, _ in stored)
            return
        collector.close_chunks()
        identities = identify_segments(collector, counts, sequence)
        if identities.unresolved_arenas:
            logger.warning(
                "The fish%s cannot be told apart by their appearance, so their tracks are as "
                "without reidentify (--reidentify). It needs fish that differ, and that are seen "
                "at the same time without touching.",
                f" of {len(identities.unresolved_arenas)} arenas" if len(counts) > 1 else "",
            )
        relabeler = Relabeler(collector.segments, identities, counts, sequence)
        for frame, indices in stored:
            yield relabeler.relabel_frame(frame, indices)
