"""Writes an input for every command by repeating labeled images to a given count."""

from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from rendered_board import BoardView

from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.frames import read_frames
from mmfish.io.media.images import write_image
from mmfish.morphometry.marker import Marker
from mmfish.structures import Frame, LabelSet

WEIGHINGS_PER_IMAGE = 25
IMAGES_PER_MARKER_PHOTO = 20
IMAGES_PER_MASKED_PHOTO = 4


def write_inputs(clip: Path, photos: Path, count: int, directory: Path) -> None:
    labels = read_labels(clip)
    # Play the clip forward and backward, so that motion stays continuous.
    frames = list(islice(cycle([*labels.frames, *labels.frames[-2:0:-1]]), count))
    _write_set(labels, frames, directory / "images", directory / "labels.json")
    for format_ in ("yolo", "labelme", "deeplabcut"):
        write_labels(read_labels(directory / "labels.json"), directory / format_, format_)
    _write_video(frames, directory / "clip.mp4")
    masked = islice(cycle(read_labels(photos).frames), count // IMAGES_PER_MASKED_PHOTO)
    for index, frame in enumerate(masked):
        _copy_numbered(frame.path, directory / "photos" / "images", index)
        _copy_numbered(frame.mask_path, directory / "photos" / "masks", index)
    for index in range(count // IMAGES_PER_MARKER_PHOTO):
        target = [(280, 200), (0, 200), (280, 10), (0, 10), (140, 100)][index % 5]
        view = BoardView(25, 73 * index, k1=-0.2, target_mm=target)
        write_image(directory / "markers" / f"{index}.jpg", view.render_image(Marker()))
    rng = np.random.default_rng(0)
    lengths = rng.uniform(10, 60, count * WEIGHINGS_PER_IMAGE)
    grams = 0.01 * lengths**3 * rng.lognormal(0, 0.1, len(lengths))
    rows = (
        f"species {row % 9},{length:.1f},{weight:.1f}\n"
        for row, (length, weight) in enumerate(zip(lengths, grams, strict=True))
    )
    (directory / "weighed.csv").write_text("species,total_length_cm,weight_g\n" + "".join(rows))


def _copy_numbered(source: Path, directory: Path, index: int) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{index:06d}{source.suffix}"
    path.write_bytes(source.read_bytes())
    return path


def _write_set(labels: LabelSet, frames: list[Frame], images: Path, out: Path) -> None:
    copies = [
        replace(f, path=_copy_numbered(f.path, images, n), id=n + 1) for n, f in enumerate(frames)
    ]
    write_labels(replace(labels, frames=copies), out, "coco")


def _write_video(frames: list[Frame], path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 25, {"preset": "veryfast", "crf": "18"})
        codec = stream.codec_context
        codec.width, codec.height = frames[0].width // 2 * 2, frames[0].height // 2 * 2
        for pixels in read_frames(frames):
            cropped = np.ascontiguousarray(pixels[: codec.height, : codec.width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cropped, format="rgb24")))
        container.mux(stream.encode())
