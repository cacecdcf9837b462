"""Encodes rendered clips as H.264 files, and caches them."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from mmfish.io.atomic import write_atomically
from mmfish.synthetic import Clip


def encode_video(clip: Clip, path: Path, zoom: int = 1, bit_rate: int | None = None) -> Path:
    """Encode `clip`. With `zoom` > 1, add noise so that the video is no faster to decode."""
    if path.exists():
        return path
    options = {"preset": "veryfast"} | ({} if bit_rate else {"crf": "20"})
    with write_atomically(path) as temporary, av.open(str(temporary), "w") as container:
        stream = container.add_stream("h264", Fraction(clip.fps), options)
        codec = stream.codec_context
        codec.width, codec.height = (zoom * side for side in clip.size)
        codec.bit_rate = bit_rate or 0
        noise = np.random.default_rng(0).integers(0, 7, (2 * codec.height, codec.width, 3), "u1")
        for index, scene in enumerate(clip):
            pixels = scene.pixels
            if zoom > 1:
                frame_noise = noise[index * 37 % codec.height :][: codec.height]
                pixels = cv2.add(cv2.resize(pixels, None, fx=zoom, fy=zoom), frame_noise)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def repeat_video(video: Path, repeat_count: int) -> Path:
    """Concatenate `repeat_count` copies of the packets of `video`."""
    path = video.with_stem(f"{video.stem}-x{repeat_count}")
    if path.exists():
        return path
    with write_atomically(path) as temporary, av.open(str(temporary), "w") as target:
        for repeat_index in range(repeat_count):
            with av.open(str(video)) as source:
                source_stream = source.streams.video[0]
                if not repeat_index:
                    stream = target.add_stream_from_template(source_stream)
                for packet in filter(lambda packet: packet.size, source.demux(source_stream)):
                    packet.pts += repeat_index * source_stream.duration
                    packet.dts += repeat_index * source_stream.duration
                    packet.stream = stream
                    target.mux(packet)
    return path
