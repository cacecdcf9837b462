"""One clip, decoded in order or at random: a video, a list of frames or a camera."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import VIDEO_SUFFIXES, make_natural_sort_key
from mmfish.io.media.camera import format_camera_name, iter_camera
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.io.media.frames import NO_FISH, format_frame_name, read_frames
from mmfish.structures import Frame, Problem

# Maps ascending frame indices to full-size (H, W, 3) RGB pixels, or to None for a missing frame.
FrameReader = Callable[[int], np.ndarray | None]


class FrameSequence(ABC):
    """The frames of one clip."""

    path: Path

    @abstractmethod
    def compute_signature(self) -> object:
        """Return a JSON value that changes if the frames do. Resume files store it."""

    @abstractmethod
    def iter_frames(
        self, after: int | None = None, halvings: int = 0
    ) -> Iterator[DecodedFrame | Problem]:
        """Decode the frames in order, and yield a Problem for each that cannot be read.

        Args:
            after: Start behind the frame with this `index`, without decoding the earlier ones.
            halvings: How many times the pixels may be halved, where that makes decoding faster.
        """

    def open_frame_reader(self) -> FrameReader:
        """Return a second reader that trails `iter_frames`. Call this before `iter_frames`."""
        frames = (item for item in self.iter_frames() if isinstance(item, DecodedFrame))
        latest: DecodedFrame | None = None

        def read_pixels(index: int) -> np.ndarray | None:
            nonlocal latest
            if latest is None or latest.index < index:
                latest = next((frame for frame in frames if frame.index >= index), None)
            return latest.pixels if latest and latest.index == index else None

        return read_pixels

    def get_media(self) -> Path | list[Path]:
        """Return the video file, or the image file of each frame."""
        return self.path

    def get_progress(self, index: int, seconds: float | None) -> float | None:
        """Return the fraction of the clip that precedes a frame, if it is known."""
        return None


class VideoSequence(FrameSequence):
    """A video file. Indexing gives a Frame record for `read_frames`."""

    def __init__(self, path: Path) -> None:
        from mmfish.io.media import video  # PyAV is imported only for videos

        self.path, self._video = path, video

    def __len__(self) -> int:
        return len(self._video.read_frame_times(self.path))

    def __getitem__(self, index: int) -> Frame:
        seconds = self._video.read_frame_times(self.path)[index]
        return Frame(self.path, 0, 0, NO_FISH, index + 1, index, seconds=seconds)

    def compute_signature(self) -> object:
        return _compute_checksum([self.path])

    def iter_frames(
        self, after: int | None = None, halvings: int = 0
    ) -> Iterator[DecodedFrame | Problem]:
        return self._video.iter_video(self.path, 0 if after is None else after + 1, halvings)

    def get_progress(self, index: int, seconds: float | None) -> float | None:
        return min(seconds / self._duration, 1) if seconds is not None and self._duration else None

    @cached_property
    def _duration(self) -> float:
        return self._video.read_duration(self.path)


class FrameList(FrameSequence):
    """Images, TIFF pages or selected video frames, in the given order.

    Args:
        path: The file or directory that lists the frames.
        frames: Their records.
        indices: The ascending `DecodedFrame.index` of each; by default its position.
    """

    def __init__(
        self, path: Path, frames: Sequence[Frame], indices: Sequence[int] | None = None
    ) -> None:
        self.path, self.frames = path, frames
        self._indices = range(len(frames)) if indices is None else indices

    @classmethod
    def from_single_clip(cls, path: Path, frames: Sequence[Frame]) -> FrameList:
        """Sort the images of one directory or the frames of one video, and add their times."""
        clips = sorted({frame.path.parent if _is_still(frame) else frame.path for frame in frames})
        if len(clips) > 1:
            raise MmfishError(
                f"{path} holds several clips, such as {clips[0]} and {clips[1]}. "
                "Track one at a time."
            )
        frames = sorted(
            frames,
            key=lambda frame: (frame.video_index or 0, make_natural_sort_key(frame.path.name)),
        )
        first = frames[0]
        if _is_still(first):
            return cls(path, frames)
        indices = [frame.video_index or 0 for frame in frames]
        is_video = first.path.suffix.lower() in VIDEO_SUFFIXES and first.path.is_file()
        if is_video and first.seconds is None:
            from mmfish.io.media.video import read_frame_times

            times = read_frame_times(first.path)
            if indices[-1] >= len(times):
                raise MmfishError(f"{path} labels {format_frame_name(frames[-1])}, past its end.")
            frames = [replace(frame, seconds=times[frame.video_index or 0]) for frame in frames]
        return cls(path, frames, indices)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, position: int) -> Frame:
        return self.frames[position]

    def get_index(self, position: int) -> int:
        """Return the `DecodedFrame.index` of `frames[position]`."""
        return self._indices[position]

    def compute_signature(self) -> object:
        return [len(self.frames), _compute_checksum([frame.path for frame in self.frames])]

    def iter_frames(
        self, after: int | None = None, halvings: int = 0
    ) -> Iterator[DecodedFrame | Problem]:
        remaining = [
            (index, frame)
            for index, frame in zip(self._indices, self.frames, strict=True)
            if after is None or index > after
        ]
        decoded = read_frames(frame for _, frame in remaining)
        for (index, frame), pixels in zip(remaining, decoded, strict=True):
            if isinstance(pixels, MmfishError):
                yield Problem(str(pixels), "unreadable_input", frame.path)
            else:
                yield DecodedFrame(
                    path=frame.path,
                    id=frame.id,
                    index=index,
                    pixels=pixels,
                    size=(pixels.shape[1], pixels.shape[0]),
                    video_index=frame.video_index,
                    seconds=frame.seconds,
                    mm_per_px=frame.mm_per_px,
                )

    def get_media(self) -> Path | list[Path]:
        first = self.frames[0]
        return [frame.path for frame in self.frames] if first.video_index is None else first.path

    def get_progress(self, index: int, seconds: float | None) -> float | None:
        return index / (self._indices[-1] + 1)


class CameraSequence(FrameSequence):
    """A live camera.

    Args:
        name: Its number, device path or RTSP address.
        stop: Ends the sequence when it is set.
        max_seconds: Ends the sequence after this much camera time.
        start_seconds: The time of the first frame, for a resumed run.
    """

    def __init__(
        self, name: str, stop: Event, max_seconds: float | None = None, start_seconds: float = 0
    ) -> None:
        self.path = Path(format_camera_name(name))
        self.name, self.stop = name, stop
        self.max_seconds, self.start_seconds = max_seconds, start_seconds
        self._jpeg_buffer: dict[int, np.ndarray] | None = None  # a camera cannot be read twice

    def compute_signature(self) -> object:
        return str(self.path)

    def iter_frames(
        self, after: int | None = None, halvings: int = 0
    ) -> Iterator[DecodedFrame | Problem]:
        first_index = 0 if after is None else after + 1
        for index, item in enumerate(iter_camera(self.name, self.stop), first_index):
            if isinstance(item, Problem):
                yield item
                continue
            seconds, pixels = item
            if self.max_seconds is not None and seconds >= self.max_seconds:
                return
            if self._jpeg_buffer is not None:
                self._jpeg_buffer[index] = cv2.imencode(".jpg", pixels)[1]
            size = pixels.shape[1], pixels.shape[0]
            yield DecodedFrame(
                self.path, index + 1, index, pixels, size, index, self.start_seconds + seconds
            )

    def open_frame_reader(self) -> FrameReader:
        self._jpeg_buffer = buffer = dict[int, np.ndarray]()

        def read_pixels(index: int) -> np.ndarray | None:
            return cv2.imdecode(buffer.pop(index), cv2.IMREAD_COLOR) if index in buffer else None

        return read_pixels


def _is_still(frame: Frame) -> bool:
    """A Labelme file that embeds its image has a `video_index`, but is a still image."""
    return frame.video_index is None or frame.path.suffix.lower() == ".json"


def _compute_checksum(paths: Sequence[Path]) -> int:
    """Hash each file's name, size and first bytes. Resume files store the result."""
    checksum = 0
    for path in filter(Path.is_file, dict.fromkeys(paths)):
        with path.open("rb") as file:
            start = file.read(2**20 if len(paths) == 1 else 2**10)
        checksum = zlib.crc32(f"{path.name!a} {path.stat().st_size}".encode() + start, checksum)
    return checksum
