"""Detection of frame sequences from file names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from mmfish.io.files import make_natural_sort_key

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_ROBOFLOW_ENDING = re.compile(r"(_[a-z]+)?\.rf\.[0-9a-z]+$", re.I)


def remove_roboflow_ending(stem: str) -> str:
    """Return the stem of the source image of a Roboflow file: "a_jpg.rf.3f2e" gives "a"."""
    return _ROBOFLOW_ENDING.sub("", stem)


def parse_sequence_name(path: PurePath) -> tuple[str, int | None]:
    """Split an image path into a name pattern and a frame number.

    Returns:
        ("a/img_#", 7) for "a/img_007.png", and ("a/photo", None) for "a/photo.png".
    """
    stem = remove_roboflow_ending(path.stem)
    number = _LAST_NUMBER.search(stem)
    pattern = f"{path.parent.as_posix()}/{_LAST_NUMBER.sub('#', stem)}"
    return pattern, int(number[0]) if number else None


def find_sequences(
    paths: Sequence[PurePath], video_indices: Sequence[int | None] | None = None
) -> list[list[int]]:
    """Group the frames of each video, and the images whose paths differ only in the last number.

    Args:
        paths: The image or video file of each of N frames.
        video_indices: The index of each frame in its video, or None for a still image.

    Returns:
        Lists of indices into `paths`, in frame order. Every index occurs once, so an unrelated
        image is a list of one. Neither the groups nor their order depend on the input order.
    """
    if video_indices is None:
        video_indices = [None] * len(paths)
    sequences = defaultdict(list)
    for index, (path, video_index) in enumerate(zip(paths, video_indices, strict=True)):
        is_video = video_index is not None
        pattern, number = (path.as_posix(), video_index) if is_video else parse_sequence_name(path)
        sequences[pattern, is_video].append((number or 0, path.name, index))
    keys = sorted(sequences, key=lambda key: (make_natural_sort_key(key[0]), key[1]))
    return [[index for *_, index in sorted(sequences[key])] for key in keys]
