"""Checks the frames that enter tracking, and gives them increasing times."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.media.sequences import FrameList, FrameSequence
from mmfish.io.sequences import parse_sequence_name
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Problem
from mmfish.tracking.frame_detections import DEFAULT_FPS, FrameDetections

logger = logging.getLogger(__name__)

INTERVAL_SAMPLE_FRAMES = 20  # the first frames, which give the median frame interval
MAX_FISH_PER_FRAME = 500  # association is quadratic in it
MAX_FRAME_NUMBER = 10**7  # 4 days at 30 frames per second; a larger number is a date or a time
# `count` is too low if more detections than this fraction, or most frames, exceed it. Below that,
# the excess may be the false positives that `count` is meant to remove. Chosen empirically.
MAX_EXCESS_FRACTION = 0.1


def validate_frames(
    items: Iterable[FrameDetections | Problem], scale: ScaleSource, problems: list[str]
) -> Iterator[FrameDetections]:
    """Yield the frames, and append the other items to `problems`."""
    for item in items:
        if isinstance(item, Problem):
            problems.append(item)
            continue
        if len(item.fish) > MAX_FISH_PER_FRAME:
            raise MmfishError(
                f"{item.path} has {len(item.fish)} fish; the limit is {MAX_FISH_PER_FRAME}."
            )
        scale.check_image_size(item.path, item.size)
        yield item


def assign_times(
    frames: Iterable[FrameDetections], source: FrameSequence, fps: float | None, problems: list[str]
) -> Iterator[FrameDetections]:
    """Replace the times according to `fps`, or shift them where they decrease."""
    frame_numbers = _read_frame_numbers(source, fps)
    last_seconds, step, shift = -inf, 1 / DEFAULT_FPS, 0.0
    for frame in frames:
        seconds = frame.seconds
        if fps:
            seconds = (frame_numbers[frame.index] if frame_numbers else frame.index) / fps
        if seconds is not None:
            if seconds + shift <= last_seconds:  # as in concatenated files
                if not shift:
                    message = (
                        f"{escape_invalid_utf8(frame.path)}: the time decreases at frame "
                        f"{frame.index}. Later times are shifted to continue from there; fps "
                        "(--fps) replaces them all."
                    )
                    problems.append(Problem(message, "decreasing_time", frame.path))
                shift = last_seconds + step - seconds
            seconds += shift
            last_seconds, step = seconds, step if last_seconds == -inf else seconds - last_seconds
        yield replace(frame, seconds=seconds)


def select_time_window(
    frames: Iterable[FrameDetections], start: float | None, end: float | None
) -> Iterator[FrameDetections]:
    """Yield the frames from `start` and before `end`, in seconds, and read no later ones."""
    last, is_empty = None, True
    for last in frames:
        if last.seconds is None and (start, end) != (None, None):
            raise MmfishError(
                f"{last.path} has no time, which start and end need. Pass fps (--fps)."
            )
        seconds = round(last.time, 6)  # as in the tables
        if end is not None and seconds >= end:
            break
        if start is None or seconds >= start:
            is_empty = False
            yield last
    if last and is_empty:
        raise MmfishError(
            f"{last.path} has no frame between start (--start) and end (--end). The last frame "
            f"that was read is at {last.time:.2f} s."
        )


def _read_frame_numbers(source: FrameSequence, fps: float | None) -> list[int] | None:
    """Return the frame number of each image, from 0, if their names skip numbers."""
    if not isinstance(source, FrameList) or source.frames[0].video_index is not None:
        return None
    patterns, numbers = zip(*(parse_sequence_name(f.path) for f in source.frames), strict=True)
    if len(set(patterns)) > 1 or None in numbers:
        return None
    steps = np.diff(np.array(numbers, object)).astype(float)
    if (steps < 1).any() or (steps == 1).all():
        return None
    position = int((steps > 1).argmax())
    first, second = (frame.path.name for frame in source.frames[position : position + 2])
    prefix = f"{source.path}: the image names skip numbers, as from {first} to {second}."
    if not fps:
        if source.frames[0].seconds is None:
            logger.warning("%s Without fps (--fps), rates are per image.", prefix)
        return None
    is_milliseconds = abs(np.median(steps) - 1000 / fps) < 1 < np.median(steps)
    if numbers[-1] > MAX_FRAME_NUMBER or is_milliseconds:
        logger.warning(
            "%s The numbers look like timestamps, so the images are taken as consecutive frames "
            "at %g per second.",
            *(prefix, fps),
        )
        return None
    logger.warning(
        "%s They are taken as frame numbers of a video at %g frames per second, so these two are "
        "%.4g s apart. If that is wrong, change fps (--fps) or number the images consecutively.",
        *(prefix, fps, steps[position] / fps),
    )
    return [number - numbers[0] for number in numbers]


def check_fish_count(
    frames: Iterable[FrameDetections],
    count: int,
    min_score: float,
    problems: list[str],
    arena: str = "",
) -> Iterator[FrameDetections]:
    """Yield the frames, then append a problem if they show more than `count` fish."""
    histogram: Counter[int] = Counter()
    for frame in frames:
        histogram[int(np.count_nonzero(~(frame.fish.scores < min_score)))] += 1
        yield frame
    excess = Counter({fish: frames for fish, frames in histogram.items() if fish > count})
    excess_count = sum((fish - count) * frames for fish, frames in excess.items())
    total_count = sum(fish * frames for fish, frames in histogram.items())
    if excess_count > MAX_EXCESS_FRACTION * total_count or 2 * excess.total() > histogram.total():
        subject = f"The count of the arena {arena!r}" if arena else "count (--count)"
        message = (
            f"{subject} is {count}, but {excess.total()} of {histogram.total()} frames show "
            f"more fish, most often {excess.most_common(1)[0][0]}. At least {excess_count} "
            "detections are in no track. Raise count, or omit it."
        )
        problems.append(Problem(message, "count_too_low"))


def validate_track_ids(frames: Iterable[FrameDetections]) -> Iterator[FrameDetections]:
    """Yield the frames; raise MmfishError for a missing or repeated track id."""
    for frame in frames:
        track_ids = frame.fish.track_ids
        if (track_ids < 0).any() or len(np.unique(track_ids)) < len(track_ids):
            raise MmfishError(
                f"{frame.path}, frame {frame.index}: keep_ids (--keep-ids) needs a different "
                "track id for each fish."
            )
        yield frame
