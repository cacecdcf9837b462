"""Reads photos and videos that have no labels as a label set, for a review to fill."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.files import VIDEO_SUFFIXES
from mmfish.io.media.frames import NO_FISH, list_image_frames
from mmfish.io.media.images import read_image_size
from mmfish.io.media.listing import list_media_files
from mmfish.structures import Frame, LabelSet, Problem, Skeleton
from mmfish.structures.labels import sample_evenly

MAX_FRAMES_PER_VIDEO = 1000  # evenly spaced; far more than anyone labels in one clip


def read_unlabeled_frames(path: Path) -> LabelSet:
    """Return the frames at `path`, all marked as unreviewed: none is a negative."""
    frames, problems = [], []
    for file in list_media_files(path):
        try:
            frames += _list_frames(file)
        except MmfishError as error:
            problems.append(Problem(str(error), "unreadable_image", file))
    if not frames:
        raise MmfishError(" ".join([f"{path} holds no readable image or video.", *problems[:1]]))
    frames = [replace(frame, id=frame_id) for frame_id, frame in enumerate(frames, 1)]
    unreviewed = frozenset(frame.id for frame in frames)
    return LabelSet(path, Skeleton(), frames, problems=problems, unreviewed=unreviewed)


def _list_frames(file: Path) -> list[Frame]:
    if file.suffix.lower() not in VIDEO_SUFFIXES:
        width, height = read_image_size(file)
        return [replace(frame, width=width, height=height) for frame in list_image_frames(file)]
    from mmfish.io.media.video import read_frame_times, read_video_geometry

    times, size = read_frame_times(file), read_video_geometry(file).size
    indices = sample_evenly(len(times), MAX_FRAMES_PER_VIDEO)
    return [Frame(file, *size, NO_FISH, 0, index, seconds=times[index]) for index in indices]
