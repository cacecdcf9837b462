"""Copies a video with frame ranges removed or covered."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Literal

import av
import numpy as np

from mmfish.io.atomic import write_atomically

# The later frames keep their timestamps, or are shifted to close the gap; or the range is gray.
CutMode = Literal["kept", "closed", "covered"]


def cut_video(source: Path, path: Path, ranges: Sequence[range], mode: CutMode) -> list[int]:
    """Write the copy unless `path` exists, and return the source index of each of its frames."""
    with av.open(str(source)) as container:
        original = container.streams.video[0]
        is_cut = np.isin(np.arange(original.frames), [index for cut in ranges for index in cut])
        indices = np.flatnonzero(~is_cut | (mode == "covered")).tolist()
        if path.exists():
            return indices
        rate = Fraction(round(float(original.average_rate)))
        with write_atomically(path) as temporary, av.open(str(temporary), "w") as target:
            stream = target.add_stream("h264", rate, {"preset": "ultrafast", "crf": "14"})
            stream.width, stream.height = original.width, original.height
            for index, frame in enumerate(container.decode(original)):
                if is_cut[index] and mode != "covered":
                    continue
                if is_cut[index]:
                    pixels = np.full((frame.height, frame.width, 3), 128, np.uint8)
                    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts = indices.index(index) if mode == "closed" else index
                frame.time_base, frame.pict_type = 1 / rate, 0
                target.mux(stream.encode(frame))
            target.mux(stream.encode())
    return indices
