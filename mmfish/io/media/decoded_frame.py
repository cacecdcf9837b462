"""The one type for a decoded image, TIFF page, video frame or camera frame."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

# The input file's index, the frame's index in that file, and the highest id of the earlier files.
FrameCursor = tuple[int, int, int]


@dataclass
class DecodedFrame:
    """A frame with square pixels, oriented as a viewer or player shows it."""

    path: Path
    id: int  # unique in its source: a label file's own image id, otherwise counted from 1
    index: int  # position in its sequence: the video frame number, or the rank of an image
    pixels: np.ndarray  # (H, W, 3) uint8 RGB; smaller than `size` if it was decoded with halvings
    size: tuple[int, int]  # full-resolution width and height
    video_index: int | None = None  # frame number or TIFF page; None for a still image
    seconds: float | None = None  # since the start of the stream
    mm_per_px: float | None = None  # from a label file that records the scale
    cursor: FrameCursor = (0, 0, 0)  # for `FrameSource.iter_frames(after=...)`

    @property
    def reduction(self) -> int:
        """The factor from the coordinates of `pixels` to those of `size`."""
        return round(self.size[0] / self.pixels.shape[1])
