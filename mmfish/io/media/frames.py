"""Random access to the pixels of Frame records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.corners import fit_rotated_box, rotated_to_corners
from mmfish.io.embedded import EMBEDDING_SUFFIXES, read_embedded_images
from mmfish.io.files import VIDEO_SUFFIXES
from mmfish.io.media.image_headers import read_headers
from mmfish.io.media.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, read_image
from mmfish.structures import Fish, Frame

NO_FISH = Fish.create_empty(0)


def read_frame(frame: Frame) -> np.ndarray:
    """Decode an image, a TIFF page or a video frame to (H, W, 3) uint8 RGB."""
    [pixels] = read_frames([frame])
    if isinstance(pixels, MmfishError):
        raise pixels
    return pixels


def read_frames(frames: Iterable[Frame]) -> Iterator[np.ndarray | MmfishError]:
    """Yield each frame's pixels, or its error. Consecutive frames of a video share one decoder."""
    for path, group in groupby(frames, key=lambda frame: frame.path):
        remaining = list(group)[::-1]
        try:
            for pixels in _decode_file(path, [frame.video_index for frame in reversed(remaining)]):
                yield _check_size(pixels, remaining.pop(), path)
        except MmfishError as error:
            yield from [error] * len(remaining)


def list_image_frames(path: Path) -> list[Frame]:
    """Return a record for an image, or one for each page of a TIFF stack, with ids from 1."""
    try:
        page_count = len(read_headers(path)) if path.suffix.lower() in TIFF_SUFFIXES else 1
    except MmfishError:
        page_count = 1  # the error recurs when the frame is read
    if page_count == 1:
        return [Frame(path, 0, 0, NO_FISH, 1)]
    return [Frame(path, 0, 0, NO_FISH, page + 1, page) for page in range(page_count)]


def to_square_pixels(frame: Frame) -> Frame:
    """Stretch labels that were drawn on an anamorphic video's stored pixels, as its frames are.

    Any other frame is returned unchanged.
    """
    if frame.path.suffix.lower() not in VIDEO_SUFFIXES:
        return frame
    from mmfish.io.media.video import read_video_geometry

    try:
        geometry = read_video_geometry(frame.path)
    except MmfishError:
        return frame  # reported when the frame is read
    if (frame.width, frame.height) != geometry.stored_size or geometry.size == geometry.stored_size:
        return frame
    width, height = geometry.size
    fish = transform_fish(frame.fish, np.diag(geometry.pixel_scale))
    return replace(frame, width=width, height=height, fish=fish)


def read_pixel_scale(path: Path) -> tuple[float, float]:
    """Return the factors from stored to square pixels: (1, 1) except for an anamorphic video."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        from mmfish.io.media.video import read_video_geometry

        with suppress(MmfishError):
            return read_video_geometry(path).pixel_scale
    return 1.0, 1.0


def transform_fish(fish: Fish, matrix: np.ndarray, offset: np.ndarray | float = 0) -> Fish:
    """Map each point to `point @ matrix + offset`. The (2, 2) `matrix` keeps boxes upright."""
    rotated_boxes, outlines = fish.rotated_boxes.copy(), fish.outlines.copy()
    for row, corners in enumerate(rotated_to_corners(rotated_boxes) @ matrix + offset):
        if outlines[row] is not None:
            outlines[row] = [polygon @ matrix + offset for polygon in outlines[row]]
        if np.isfinite(corners).all():
            rotated_boxes[row] = fit_rotated_box(corners)
    radians = np.radians(fish.headings)
    x, y = (np.column_stack([np.cos(radians), np.sin(radians)]) @ matrix).T
    return replace(
        fish,
        keypoints=fish.keypoints @ matrix + offset,
        boxes=np.sort(fish.boxes.reshape(-1, 2, 2) @ matrix + offset, axis=1).reshape(-1, 4),
        rotated_boxes=rotated_boxes,
        headings=np.degrees(np.arctan2(y, x)),
        areas=fish.areas * abs(np.linalg.det(matrix)),
        outlines=outlines,
    )


def format_frame_name(frame: Frame, root: Path | None = None) -> str:
    """Name a frame in a message, by its path relative to `root` if it lies below it."""
    path = frame.path.relative_to(root) if root and root in frame.path.parents else frame.path
    return str(path) if frame.video_index is None else f"{path} frame {frame.video_index}"


def describe_size_mismatch(frame: Frame, path: Path, size: tuple[int, int]) -> str | None:
    """Return a message if the file's (width, height) differs from the labeled size."""
    if not frame.width or size == (frame.width, frame.height):
        return None
    message = f"{path} is {size[0]}x{size[1]}, but its labels are for {frame.width}x{frame.height}."
    if size == (frame.height, frame.width):
        message += " The labelling tool may have ignored the photo's EXIF orientation."
    return message


def _decode_file(
    path: Path, video_indices: list[int | None]
) -> Iterator[np.ndarray | MmfishError | None]:
    indices = [index or 0 for index in video_indices]
    if video_indices[0] is None or path.suffix.lower() in IMAGE_SUFFIXES:
        return (_read_page(path, page) for page in indices)
    if path.suffix.lower() in EMBEDDING_SUFFIXES:
        return read_embedded_images(path, indices)
    from mmfish.io.media.video import read_video_frames

    return read_video_frames(path, indices)


def _read_page(path: Path, page: int) -> np.ndarray | MmfishError:
    try:
        return read_image(path, page)
    except MmfishError as error:
        return error


def _check_size(
    pixels: np.ndarray | MmfishError | None, frame: Frame, path: Path
) -> np.ndarray | MmfishError:
    if pixels is None:
        return MmfishError(f"{path} has no frame {frame.video_index} that can be decoded.")
    if isinstance(pixels, MmfishError):
        return pixels
    mismatch = describe_size_mismatch(frame, path, (pixels.shape[1], pixels.shape[0]))
    return MmfishError(mismatch) if mismatch else pixels
