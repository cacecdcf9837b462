"""A video of tracked fish, each with its track id, its own color and a trail."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.points import to_xy
from mmfish.io.regions import REGION_COLORS, Region
from mmfish.structures import Fish, Skeleton
from mmfish.visualization.draw import (
    PALETTE,
    SUBPIXEL_BITS,
    compute_line_width,
    draw_fish,
    draw_text,
    to_fixed_point,
)

_TIME_BASE = Fraction(1, 90_000)  # the MPEG clock

Centers = dict[int, complex]  # by track id


class TrackVideoWriter:
    """A context manager that writes H.264 with each frame's own timestamp."""

    def __init__(
        self,
        path: Path,
        skeleton: Skeleton,
        fps: float,
        trail_frames: int,
        regions: Sequence[Region] = (),
    ) -> None:
        self._regions = regions
        self._path, self._skeleton, self._last_pts = path, skeleton, -1
        self._history: deque[Centers] = deque(maxlen=trail_frames)
        self._container = av.open(str(path), "w")
        rate = max(Fraction(fps).limit_denominator(1001), Fraction(1, 1001))
        self._stream = self._container.add_stream("h264", rate, {"preset": "veryfast", "crf": "20"})
        self._stream.codec_context.time_base = _TIME_BASE

    def write_frame(
        self, pixels: np.ndarray | None, seconds: float, fish: Fish, centers: np.ndarray
    ) -> None:
        """Draw N fish with complex (N,) `centers`. A frame without pixels only extends trails."""
        self._history.append(dict(zip(fish.track_ids.tolist(), centers, strict=True)))
        if pixels is None:
            return
        canvas = draw_tracks(pixels, fish, self._skeleton, self._history)
        for region in self._regions:
            points, is_closed = to_fixed_point(np.array(region.points)), region.type != "line"
            style = REGION_COLORS[region.type], compute_line_width(canvas), cv2.LINE_AA
            cv2.polylines(canvas, [points], is_closed, *style, SUBPIXEL_BITS)
        # Chroma subsampling needs even sides.
        canvas = np.pad(canvas, [(0, side % 2) for side in canvas.shape[:2]] + [(0, 0)], "edge")
        if self._last_pts < 0:
            self._stream.codec_context.height, self._stream.codec_context.width = canvas.shape[:2]
        frame = av.VideoFrame.from_ndarray(canvas, format="rgb24")
        self._last_pts = max(round(seconds / _TIME_BASE), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def __enter__(self) -> TrackVideoWriter:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with closing(self._container):
            if error_type is not None:
                return
            if self._last_pts < 0:
                raise MmfishError(f"{self._path.name} cannot be drawn: no frame could be read.")
            self._container.mux(self._stream.encode())


def draw_tracks(
    image: np.ndarray, fish: Fish, skeleton: Skeleton, history: Sequence[Centers]
) -> np.ndarray:
    """Return a copy of an (H, W, 3) RGB image with the fish, their ids and their trails."""
    if len(skeleton) > 1:  # in a school, boxes would hide the skeletons
        fish = replace(fish, rotated_boxes=np.full_like(fish.rotated_boxes, np.nan))
    canvas = draw_fish(image, fish, skeleton)
    thickness = compute_line_width(image)
    for track_id, center in history[-1].items():
        color = PALETTE[track_id % len(PALETTE)]
        trail = np.array([centers[track_id] for centers in history if track_id in centers])
        points = to_fixed_point(to_xy(trail))
        cv2.polylines(canvas, [points], False, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        origin = np.array([center.real + 6 * thickness, center.imag - 6 * thickness])
        draw_text(canvas, str(track_id), origin, color)
    return canvas
