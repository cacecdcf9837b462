"""Lists the frames of the two cameras of a rig, and pairs them by name or by time."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import VIDEO_SUFFIXES, make_natural_sort_key
from mmfish.io.frame_source import FrameSource
from mmfish.structures import Frame

logger = logging.getLogger(__name__)

_SIDE_WORD = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_TIME_TOLERANCE = 0.05  # of a frame period: frames this close in time are simultaneous


@dataclass(frozen=True)
class FramePair:
    """The right frames for one left frame, as indices into the list of right frames."""

    nearest: int
    neighbor: int  # the frame on the other side in time; equal to `nearest` if it is not needed
    weight: float = 0.0  # of `neighbor` in a linear interpolation, at most 0.5


def list_frames(source: FrameSource) -> list[Frame]:
    """Return a record of each image and video frame of `source`. Nothing is decoded."""
    sequences = map(source.open_file, source.files)
    return [sequence[index] for sequence in sequences for index in range(len(sequence))]


def is_video(frames: Sequence[Frame]) -> bool:
    """Return whether `frames` are of one video. Raises MmfishError if it is one of many files."""
    paths = list(dict.fromkeys(frame.path for frame in frames))
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    if videos and len(paths) > 1:
        raise MmfishError(
            f"{videos[0]} is one of {len(paths)} files of a camera. Pass one video per camera."
        )
    return bool(videos)


def pair_images(left: Sequence[Frame], right: Sequence[Frame]) -> list[FramePair | None]:
    """Pair by file name without `left` and `right`. If no names agree, pair in name order."""
    left_keys, right_keys = _list_name_keys(left), _list_name_keys(right)
    right_indices = {key: index for index, key in enumerate(right_keys)}
    if right_indices.keys() & left_keys:
        indices = [right_indices.get(key) for key in left_keys]
        return [None if index is None else FramePair(index, index) for index in indices]
    if len(left) != len(right):
        raise MmfishError(
            f"{len(left)} left images, such as {left[0].path}, cannot be paired with "
            f"{len(right)} right images, such as {right[0].path}. Give each pair the same name."
        )
    left_order, right_order = (
        sorted(range(len(keys)), key=[make_natural_sort_key(key) for key in keys].__getitem__)
        for keys in (left_keys, right_keys)
    )
    if len(left) > 1:
        first_paths = left[left_order[0]].path, right[right_order[0]].path
        logger.info("The images are paired in name order, starting with %s and %s.", *first_paths)
    return [
        FramePair(index, index) for _, index in sorted(zip(left_order, right_order, strict=True))
    ]


def pair_times(
    left_times: np.ndarray, right_times: np.ndarray, period: float
) -> list[FramePair | None]:
    """Pair each left time with the ascending `right_times` around it.

    Args:
        left_times: (N,) seconds on the clock of the right video.
        right_times: (M,) seconds, with M > 0.
        period: The duration of a right frame. A left time further than half of it from every
            right frame has no pair.
    """
    pairs: list[FramePair | None] = []
    for time, after in zip(left_times, np.searchsorted(right_times, left_times), strict=True):
        around = max(int(after) - 1, 0), min(int(after), len(right_times) - 1)
        (gap, nearest), (far_gap, neighbor) = sorted(
            (abs(right_times[i] - time), i) for i in around
        )
        if gap > (0.5 + _TIME_TOLERANCE) * period:
            pairs.append(None)
        elif gap < _TIME_TOLERANCE * period or nearest == neighbor or gap + far_gap > 1.5 * period:
            pairs.append(FramePair(nearest, nearest))
        else:
            pairs.append(FramePair(nearest, neighbor, gap / (gap + far_gap)))
    return pairs


def read_times(frames: Sequence[Frame]) -> tuple[np.ndarray, float]:
    """Return the (N,) seconds of some frames of one video, and the duration of a frame."""
    from mmfish.io.media.video import read_frame_times

    indices = np.array([frame.video_index or 0 for frame in frames])
    times = np.array(read_frame_times(frames[0].path))
    if indices.max() >= len(times):
        raise MmfishError(f"{frames[0].path} has no frame {indices.max()}.")
    return times[indices], float(np.median(np.diff(times))) if len(times) > 1 else 1.0


def crop_view(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return the left (`side` 0) or right (1) half of an (H, W, 3) side-by-side image."""
    width = pixels.shape[1] // 2
    return np.ascontiguousarray(pixels[:, -width:] if side else pixels[:, :width])


def _list_name_keys(frames: Sequence[Frame]) -> list[str]:
    """Return each path below the common directory, without its suffix and words for a side."""
    paths = [frame.path.absolute() for frame in frames]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names = [
        f"{path.relative_to(root).with_suffix('').as_posix().casefold()}#{frame.video_index or 0}"
        for path, frame in zip(paths, frames, strict=True)
    ]
    keys = [_SIDE_WORD.sub("", name) for name in names]
    if len(set(keys)) < len(keys):
        repeated = next(
            frame for frame, key in zip(frames, keys, strict=True) if keys.count(key) > 1
        )
        raise MmfishError(
            f"{repeated.path} has the same name as another image of its camera, apart from the "
            "suffix or the side. Pass the images of each camera separately."
        )
    return keys
