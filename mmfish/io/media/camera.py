"""Frames from a live camera, through OpenCV."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from threading import Event

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.structures import Problem


def is_camera(name: str) -> bool:
    """Return whether `name` is a camera number, a video device or an RTSP address."""
    return bool(re.fullmatch(r"\d{1,2}|/dev/video\d+|rtsps?://.+", name, re.I))


def format_camera_name(name: str) -> str:
    """Name a camera by its host alone: an address may hold a password, also in its query."""
    address = re.match(r"(rtsps?://)(?:.*@)?([^/?]*)", name, re.I)
    return f"camera {address[2] if address else name.removeprefix('/dev/')}"


def iter_camera(name: str, stop: Event) -> Iterator[tuple[float, np.ndarray] | Problem]:
    """Yield (seconds, RGB pixels) until `stop` is set. Dropped frames leave a gap in the times."""
    capture = cv2.VideoCapture(int(name) if name.isdecimal() else name)
    try:
        if not capture.isOpened():
            raise MmfishError(f"Cannot open {format_camera_name(name)}.")
        frame_count, seconds, camera_time, host_time = 0, 0.0, 0.0, 0.0
        while not stop.is_set():
            is_read, pixels = capture.read()
            if not is_read:
                message = f"The {format_camera_name(name)} stopped after {frame_count} frames."
                yield Problem(message, "camera_stopped")
                return
            last_camera_time, last_host_time = camera_time, host_time
            camera_time, host_time = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, time.monotonic()
            # The camera's clock is preferred, because frames wait in a buffer.
            if frame_count and 0 <= last_camera_time < camera_time:
                seconds += camera_time - last_camera_time
            elif frame_count:
                seconds += host_time - last_host_time
            yield seconds, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
            frame_count += 1
    finally:
        capture.release()
