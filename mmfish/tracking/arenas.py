"""Restricts detections to the arenas, and assigns track ids within each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee

import numpy as np

from mmfish.io.regions import Region
from mmfish.structures import Fish
from mmfish.tracking.frame_detections import FrameDetections
from mmfish.tracking.regions import PolygonIndex, compute_box_centers, select_regions

Frames = Iterable[FrameDetections]


def filter_detections(frames: Frames, regions: Sequence[Region]) -> Iterator[FrameDetections]:
    """Remove the fish in ignored regions and, if there are arenas, those outside all of them."""
    arenas = select_regions(regions, "arena")
    arena_index, ignored_index = map(PolygonIndex, (arenas, select_regions(regions, "ignore")))
    for frame in frames:
        centers = compute_box_centers(frame.fish)
        is_kept = ignored_index.find_polygons(centers) < 0
        if arenas:
            is_kept &= arena_index.find_polygons(centers) >= 0
        yield _select_fish(frame, is_kept)


def assign_arena_ids(
    frames: Frames, arenas: Sequence[Region], assign_ids: Callable[[Frames, Region], Frames]
) -> Iterator[FrameDetections]:
    """Track the fish of each arena separately, and number all tracks in order of appearance.

    Args:
        frames: The output of `filter_detections`.
        arenas: At least one.
        assign_ids: Yields every frame of one arena with track ids.
    """
    index = PolygonIndex(arenas)
    located = ((frame, index.find_polygons(compute_box_centers(frame.fish))) for frame in frames)
    originals, *copies = tee(located, len(arenas) + 1)

    def iter_arena_frames(position: int) -> Iterator[FrameDetections]:
        points = np.array(arenas[position].points)
        for frame, indices in copies[position]:
            # Fish enter and leave only through the image border, which a size of 0 removes.
            is_closed = ((points > 0) & (points < frame.size)).all()
            size = (0, 0) if is_closed else frame.size
            yield replace(_select_fish(frame, indices == position), size=size)

    streams = [assign_ids(iter_arena_frames(i), arena) for i, arena in enumerate(arenas)]
    track_ids: dict[tuple[int, int], int] = {}  # by arena and id within the arena
    for (frame, _), *parts in zip(originals, *streams, strict=True):
        keys = [(i, key) for i, part in enumerate(parts) for key in part.fish.track_ids.tolist()]
        fish = Fish.concatenate([part.fish for part in parts])
        fish.track_ids[:] = [track_ids.setdefault(key, len(track_ids) + 1) for key in keys]
        merged = replace(
            frame,
            fish=fish,
            appearance_features=np.concatenate([part.appearance_features for part in parts]),
            link_confidences={
                track_ids[i, key]: parts[i].link_confidences[key]
                for i, key in keys
                if key in parts[i].link_confidences
            },
        )
        yield _select_fish(merged, fish.track_ids.argsort())


def _select_fish(frame: FrameDetections, rows: np.ndarray) -> FrameDetections:
    features = frame.appearance_features[rows]
    return replace(frame, fish=frame.fish[rows], appearance_features=features)
