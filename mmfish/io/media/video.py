"""Video frames as a player shows them, with their true index and time."""

from __future__ import annotations

import logging
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from mmfish.errors import MmfishError
from mmfish.io.files import get_file_version
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.io.media.image_headers import check_pixel_count
from mmfish.io.media.images import orient_pixels, orient_size
from mmfish.io.media.video_decoder import NumberedFrame, VideoDecoder, read_video_index
from mmfish.structures import Problem

logger = logging.getLogger(__name__)

_HALVABLE_FORMATS = ("yuv420p", "yuvj420p")
# From version 17, PyAV starts threads for each frame's conversion, which triples its cost.
_CONVERSION_ARGUMENTS = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}


@dataclass(frozen=True)
class VideoGeometry:
    """How stored frames map to displayed ones. Both sizes are (width, height), upright."""

    stored_size: tuple[int, int]
    orientation: int  # as in EXIF, 1 to 8
    pixel_aspect_ratio: float  # width over height of a stored pixel

    @property
    def size(self) -> tuple[int, int]:
        """The size with square pixels."""
        return self.get_display_size(orient_size(self.stored_size, self.orientation))

    @property
    def pixel_scale(self) -> tuple[float, float]:
        """The factors from stored to square-pixel coordinates."""
        return self.size[0] / self.stored_size[0], self.size[1] / self.stored_size[1]

    def get_display_size(self, coded_size: tuple[int, int]) -> tuple[int, int]:
        """Convert a size before orientation and stretching to the displayed one."""
        width = max(round(coded_size[0] * self.pixel_aspect_ratio), 1)
        return orient_size((width, coded_size[1]), self.orientation)


def iter_video(path: Path, start: int = 0, halvings: int = 0) -> Iterator[DecodedFrame | Problem]:
    """Decode every frame from index `start`, and yield a Problem for each gap.

    Args:
        path: The video. MmfishError is raised if it cannot be opened.
        start: Earlier frames are skipped by seeking.
        halvings: How many times to halve the pixels, which is done before the RGB conversion.
    """
    with VideoDecoder(path) as decoder:
        geometry = read_video_geometry(path) if start else None
        next_index, last, converter = start, None, VideoReformatter()
        for last in decoder.decode_from(start - 1):
            index, seconds, _, frame = last
            if index < start:
                continue
            if index == 0 and decoder.skipped_start_count:
                logger.warning(
                    "%s starts with %d frame(s) before a keyframe, which cannot be decoded.",
                    path,
                    decoder.skipped_start_count,
                )
            if index > next_index:
                message = f"{path}: frames {next_index} to {index - 1} are damaged."
                yield Problem(message, "damaged_frames", path)
            geometry = geometry or _get_geometry(decoder, frame)
            size = geometry.get_display_size((frame.width, frame.height))
            pixels = _convert_to_rgb(frame, geometry, converter, halvings)
            yield DecodedFrame(path, index + 1, index, pixels, size, index, seconds)
            next_index = index + 1
        if last is None:
            yield Problem(f"{path}: no frame can be decoded.", "unreadable_input", path)
        elif _is_truncated(decoder, last):
            message = (
                f"{path} ends after {last.number + 1} frames "
                f"({last.seconds + 1 / decoder.frame_rate:.2f} s), but its header says "
                f"{_get_declared_duration(decoder):.2f} s. It may be cut short."
            )
            yield Problem(message, "truncated_video", path)


def read_video_frames(path: Path, indices: Iterable[int]) -> Iterator[np.ndarray | None]:
    """Yield (H, W, 3) uint8 RGB for each index, or None for a frame that does not exist.

    The pixels equal those of `iter_video`. Ascending indices are fastest.
    """
    with VideoDecoder(path) as decoder:
        geometry, video_index = read_video_geometry(path), read_video_index(path)
        frames: Iterator[NumberedFrame] = iter(())
        current, converter = None, VideoReformatter()
        for index in indices:
            keyframe = video_index.find_keyframe(index)
            if (
                current is None
                or index < current.number
                or (keyframe and keyframe.number > current.number + 1)
            ):
                frames = decoder.decode_from(index)
                current = next(frames, None)
            while current and current.number < index:
                current = next(frames, None)
            if current and current.number == index:
                yield _convert_to_rgb(current.frame, geometry, converter)
            else:
                yield None


def read_frame_times(path: Path) -> Sequence[float]:
    """Return the time of each frame in seconds. The header's frame count is not used."""
    return read_video_index(path).times


def read_duration(path: Path) -> float:
    """Return the duration in seconds that the header declares, or 0."""
    with VideoDecoder(path) as decoder:
        return _get_declared_duration(decoder)


def estimate_frame_count(path: Path) -> int:
    """Return the frame count that the header's duration and frame rate imply, or 0."""
    with VideoDecoder(path) as decoder:
        return round(_get_declared_duration(decoder) * decoder.frame_rate)


def read_video_geometry(path: Path) -> VideoGeometry:
    """Return the geometry of the first frame. It is cached until the file changes."""
    return _read_cached_geometry(path.absolute(), get_file_version(path))


@lru_cache(maxsize=256)
def _read_cached_geometry(path: Path, version: object) -> VideoGeometry:
    with VideoDecoder(path) as decoder:
        if (first := next(decoder.decode_from(0), None)) is None:
            raise MmfishError(f"{path}: no frame can be decoded.")
        return _get_geometry(decoder, first.frame)


def _get_geometry(decoder: VideoDecoder, frame: Any) -> VideoGeometry:
    orientation = 1
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # It maps (x, y) to (a x + c y, b x + d y), which may include a reflection.
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
        if abs(a) >= abs(b):
            orientation = ((1, 4), (2, 3))[a < 0][d < 0]
        else:
            orientation = ((5, 8), (6, 7))[c < 0][b < 0]
    geometry = VideoGeometry(
        orient_size((frame.width, frame.height), orientation),
        orientation,
        float(decoder.stream.sample_aspect_ratio or 1),
    )
    check_pixel_count(decoder.path, geometry.size)
    return geometry


def _get_declared_duration(decoder: VideoDecoder) -> float:
    stream = decoder.stream
    # An AVI header counts time base ticks, including the empty ones of dropped frames.
    if ticks := stream.frames if decoder.is_avi else stream.duration:
        return float(ticks * stream.time_base)
    return float((decoder.container.duration or 0) / av.time_base)


def _is_truncated(decoder: VideoDecoder, last: NumberedFrame) -> bool:
    """Compare the end of what was decoded with the duration in the header."""
    stream, period = decoder.stream, 1 / decoder.frame_rate
    if decoder.is_headerless:  # its duration is only an estimate
        return False
    end = last.seconds + period
    if stream.frames:
        is_complete = stream.frames == last.number + 1
        return not is_complete and _get_declared_duration(decoder) > end + period / 2
    # Without a frame count the duration is the whole file's, and the audio may outlast the video.
    end += float((stream.start_time or 0) * stream.time_base)
    for packet in decoder.last_packets.values():
        end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
    return _get_declared_duration(decoder) > end + 2 * period


def _convert_to_rgb(
    frame: Any, geometry: VideoGeometry, converter: Any, halvings: int = 0
) -> np.ndarray:
    """Pass one `converter` for all frames, since creating it takes longer than a conversion."""
    while (
        halvings
        and frame.format.name in _HALVABLE_FORMATS
        and frame.width % 4 == frame.height % 4 == 0
    ):
        frame, halvings = _halve_planes(frame), halvings - 1
    converted = converter.reformat(frame, format="rgb24", **_CONVERSION_ARGUMENTS)
    pixels = converted.to_ndarray()  # its rows may be padded, which OpenCV accepts without a copy
    if geometry.orientation != 1:
        pixels = orient_pixels(pixels, geometry.orientation)
    if geometry.pixel_aspect_ratio != 1:
        pixels = cv2.resize(pixels, geometry.get_display_size((frame.width, frame.height)))
    for _ in range(halvings):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5)
    return pixels


def _halve_planes(frame: Any) -> Any:
    """Halve a planar YUV frame with OpenCV, which is several times faster than FFmpeg's scaler."""
    half = av.VideoFrame(frame.width // 2, frame.height // 2, frame.format.name)
    half.colorspace, half.color_range = frame.colorspace, frame.color_range
    for source, target in zip(frame.planes, half.planes, strict=True):
        cv2.resize(_view_plane(source), (target.width, target.height), dst=_view_plane(target))
    return half


def _view_plane(plane: Any) -> np.ndarray:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
