"""The checks that decode images and masks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mmfish.checking.findings import Finding
from mmfish.errors import MmfishError
from mmfish.io.masks import read_mask
from mmfish.io.media.frames import format_frame_name
from mmfish.io.media.thumbnails import compute_thumbnails, find_duplicates
from mmfish.structures import Frame, LabelSet

MAX_FOREGROUND_FRACTION = 0.8  # of a mask; an ellipse covers 0.79 of its own bounding box


def check_images(splits: Mapping[str, LabelSet]) -> Iterator[Finding]:
    """Yield unreadable images, and images of later splits that duplicate one of the first."""
    existing = [[f for f in labels.frames if f.path.exists()] for labels in splits.values()]
    frames = [frame for split in existing for frame in split]
    thumbnails, errors = compute_thumbnails(frames)
    for index, message in errors.items():
        yield Finding("unreadable_image", message, frames[index])
    train, held_out = np.split(np.arange(len(frames)), [len(existing[0])])
    for index, original in find_duplicates(frames, thumbnails, held_out, train).items():
        yield Finding(
            "same_picture", f"it is also {format_frame_name(frames[original])}", frames[index]
        )


def check_masks(frames: Sequence[Frame]) -> Iterator[Finding]:
    """Yield the mask files that are unreadable, empty or almost entirely foreground.

    The score of an `odd_mask` finding is the foreground fraction.
    """
    for frame in frames:
        if frame.mask_path is None:
            continue
        try:
            fraction = float(read_mask(frame).mean())
        except MmfishError as error:
            yield Finding("unreadable_mask", str(error), frame)
            continue
        if fraction == 0:
            yield Finding("odd_mask", "its mask is empty, so it is a negative", frame)
        elif fraction > MAX_FOREGROUND_FRACTION:
            detail = f"{fraction:.0%} of its mask is fish, so it may be inverted"
            yield Finding("odd_mask", detail, frame, score=fraction)
