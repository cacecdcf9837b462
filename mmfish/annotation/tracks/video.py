"""The pixels that the coordinates of a track result refer to."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np

from mmfish.annotation.frame_cache import FrameCache
from mmfish.errors import MmfishError
from mmfish.io.frame_source import open_sequence
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.io.media.images import orient_pixels, read_orientation
from mmfish.io.media.sequences import FrameSequence
from mmfish.io.results.metadata import ResultMetadata


class TrackedVideo:
    """Opens `source` on demand, so that a result without its video can still be reviewed."""

    def __init__(self, source: Path, metadata: ResultMetadata) -> None:
        self._source, self._size = source, (metadata.width, metadata.height)

    def read_image(self, index: int) -> np.ndarray:
        """Return the (H, W, 3) RGB pixels of the frame `index` of the rows table."""
        frame = self._cache.read_frame(index)
        pixels = frame.pixels
        if frame.video_index is None:  # `track` converts photos to the first one's orientation
            orientation = read_orientation(frame.path)
            stored_pixels = orient_pixels(pixels, {6: 8, 8: 6}.get(orientation, orientation))
            pixels = orient_pixels(stored_pixels, self._orientation)
        if all(self._size) and pixels.shape[1::-1] != self._size:
            raise MmfishError(
                "{} is {}x{}, but the tracks are for {}x{}.".format(
                    frame.path, *pixels.shape[1::-1], *self._size
                )
            )
        return pixels

    @cached_property
    def _clip(self) -> FrameSequence:
        if not self._source.exists():
            raise MmfishError(
                f"{self._source} does not exist, so only the tracks are shown. If it was moved, "
                "pass video (--video)."
            )
        return open_sequence(self._source)

    @cached_property
    def _cache(self) -> FrameCache:
        return FrameCache(self._clip)

    @cached_property
    def _orientation(self) -> int:
        frames = (item for item in self._clip.iter_frames() if isinstance(item, DecodedFrame))
        return read_orientation(next(frames).path)
