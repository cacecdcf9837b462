"""Finds and decodes the images that a result refers to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mmfish.geometry.sampling import ImagePyramid
from mmfish.io.embedded import EMBEDDING_SUFFIXES
from mmfish.io.files import VIDEO_SUFFIXES
from mmfish.io.labels.locate import to_posix_path
from mmfish.io.media.frames import read_frames
from mmfish.io.media.images import IMAGE_SUFFIXES, TIFF_SUFFIXES
from mmfish.reporting.result_set import ResultSet
from mmfish.structures import Fish, Frame

_BACKGROUND_SIZE = 1100  # pixels: the width of a wide chart at its resolution


def read_images(
    result: ResultSet, frame_indices: Iterable[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and RGB pixels of each frame that is readable and has the recorded size."""
    frames = list(filter(None, (_locate_frame(result, i) for i in sorted(set(frame_indices)))))
    for frame, pixels in zip(frames, read_frames(frames), strict=True):
        if isinstance(pixels, np.ndarray):
            yield frame.id, pixels


def read_background(result: ResultSet, frame_index: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the width and height of a frame, and its downscaled pixels."""
    for _, pixels in read_images(result, [frame_index]):
        size = np.array(pixels.shape[1::-1])
        return size, ImagePyramid(pixels).resize(min(_BACKGROUND_SIZE / size.max(), 1))
    return None


def _locate_frame(result: ResultSet, frame_index: int) -> Frame | None:
    record = result.frames.loc[frame_index]
    path = _find_file(record["image"], result.path.parent)
    if path is None:
        return None
    suffix, video_index = path.suffix.lower(), None
    # In a tracked directory of TIFF images, `frame` counts files, not pages.
    is_stack = suffix in TIFF_SUFFIXES and (result.frames["image"] == record["image"]).sum() > 1
    if (suffix in VIDEO_SUFFIXES | EMBEDDING_SUFFIXES or is_stack) and np.isfinite(record["frame"]):
        video_index = int(record["frame"])
    elif suffix not in IMAGE_SUFFIXES:
        return None
    width, height = np.nan_to_num(np.array(record[["width", "height"]], float)).astype(int).tolist()
    return Frame(path, width, height, Fish.create_empty(0), frame_index, video_index)


def _find_file(name: str, directory: Path) -> Path | None:
    """Look at the recorded path, then in a subdirectory of `directory` with the same name.

    There is no search by file name alone, because cameras reuse file names.
    """
    if name.startswith(("//", "\\\\")) or "://" in name:
        return None  # opening it would contact another machine
    path = Path(to_posix_path(name))
    # Not Path.is_file, which raises for a name that is too long.
    if matches := list(filter(os.path.isfile, (directory / path, path))):
        return matches[0] if matches[0].samefile(matches[-1]) else None
    return next(filter(os.path.isfile, [directory.joinpath(*path.parts[-2:])]), None)
