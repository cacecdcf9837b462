"""Random access to the frames of a clip, fast enough to play it and to step backward."""

from __future__ import annotations

from collections.abc import Iterator

from mmfish.errors import MmfishError
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.io.media.sequences import FrameSequence, VideoSequence
from mmfish.structures import Problem

MAX_CACHE_BYTES = 2**28  # 43 frames of 1080p
# A seek decodes from the previous keyframe, which is up to 250 frames back in H.264's defaults.
MAX_SKIPPED_FRAMES = 24  # a larger step forward is a seek
BACKWARD_BLOCK_FRAMES = 12  # one seek serves this many steps backward


class FrameCache:
    """Keeps one decoder open, and the frames that it decoded last."""

    def __init__(self, clip: FrameSequence) -> None:
        self._clip, self._is_video = clip, isinstance(clip, VideoSequence)
        self._items: Iterator[DecodedFrame | Problem] = iter(())
        self._next_index: int | None = None
        self._frames: dict[int, DecodedFrame] = {}

    def read_frame(self, index: int) -> DecodedFrame:
        """Return the frame whose `DecodedFrame.index` is `index`, or raise MmfishError."""
        if index in self._frames:
            return self._frames[index]
        max_step = MAX_SKIPPED_FRAMES if self._is_video else 0
        if self._next_index is None or not 0 <= index - self._next_index <= max_step:
            is_backward = self._is_video and index + 1 in self._frames
            start = max(index - BACKWARD_BLOCK_FRAMES, 0) if is_backward else index
            self._items = self._clip.iter_frames(start - 1)
        self._next_index = None
        for item in self._items:
            if isinstance(item, DecodedFrame):
                self._add_frame(item)
                if item.index == index:
                    self._next_index = index + 1
                    return item
                if item.index > index:
                    break
            elif not self._is_video:
                raise MmfishError(item)
        raise MmfishError(f"{self._clip.path} has no frame {index} that can be decoded.")

    def _add_frame(self, frame: DecodedFrame) -> None:
        self._frames[frame.index] = frame
        while len(self._frames) * frame.pixels.nbytes > MAX_CACHE_BYTES:
            del self._frames[next(iter(self._frames))]
