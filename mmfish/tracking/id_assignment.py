"""Selects and runs the tracker that suits the regions, the fish count and the options."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from mmfish.io.media.sequences import FrameReader
from mmfish.io.regions import Region
from mmfish.io.results.metadata import ResultMetadata
from mmfish.tracking.arenas import assign_arena_ids
from mmfish.tracking.frame_detections import FrameDetections
from mmfish.tracking.links import mark_jumps
from mmfish.tracking.passages.track_ids import assign_passage_ids
from mmfish.tracking.regions import select_regions
from mmfish.tracking.run_settings import RunSettings
from mmfish.tracking.track_ids import assign_track_ids, get_max_lost_frames
from mmfish.tracking.validation import check_fish_count, validate_track_ids


def assign_sequence_ids(
    frames: Iterator[FrameDetections],
    settings: RunSettings,
    count: int | None,
    keep_ids: bool,
    read_pixels: FrameReader | None,
    metadata: ResultMetadata,
) -> tuple[Iterator[FrameDetections], float]:
    """Return the frames with track ids, and the time without a detection that ends a track.

    With `read_pixels`, the tracks are relinked by appearance.
    """
    if keep_ids:
        return validate_track_ids(frames), math.inf
    sequence, min_score = settings.sequence, metadata.min_score or 0
    arenas = select_regions(settings.analysis.regions, "arena")

    def assign_ids(
        frames: Iterable[FrameDetections], arena: Region | None
    ) -> Iterator[FrameDetections]:
        fish_count, name = (arena.count or count, arena.name) if arena else (count, "")
        if fish_count:
            frames = check_fish_count(frames, fish_count, min_score, metadata.problems, name)
        elif select_regions(settings.analysis.regions, "line") and not read_pixels:
            return assign_passage_ids(frames, sequence, min_score)
        return assign_track_ids(frames, sequence, fish_count, min_score)

    counts = [arena.count or count or 0 for arena in arenas] or [count or 0]
    metadata.count = sum(counts) if all(counts) else None
    frames = assign_arena_ids(frames, arenas, assign_ids) if arenas else assign_ids(frames, None)
    expiry = 2 * get_max_lost_frames(sequence) * sequence.frame_interval
    if read_pixels:
        from mmfish.tracking.reidentify import reidentify_tracks  # it imports more of SciPy

        metadata.settings["reidentify"] = True
        frames = reidentify_tracks(frames, sequence, read_pixels, counts, arenas)
    return mark_jumps(frames, sequence), math.inf if any(counts) or read_pixels else expiry
