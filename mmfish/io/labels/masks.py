"""Mask directories: `masks` or `annotations` beside `images`, with one mask per image name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.outlines import trace_outline
from mmfish.geometry.tracing import MaskTracer
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.locate import (
    describe_unresolved_image,
    find_image_directory,
    index_images_by_stem,
    normalize_name,
)
from mmfish.io.labels.records import ImageRecord
from mmfish.io.masks import read_mask, read_mask_fish
from mmfish.io.media.images import write_image
from mmfish.structures import LabelSet, Problem

_MASK_ENDINGS = ("", "_mask", "-mask", "_label", "_seg", "_gt")


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add frames that have a `mask_path` and no fish. No mask is decoded until it is needed."""
    listings = {
        directory: index_images_by_stem(find_image_directory(directory))
        for directory in {file.parent for file in files}
    }
    for file in files:  # a mask that lies among the images is not one of them
        if listings[file.parent].get(stem := normalize_name(file.stem)) == file:
            del listings[file.parent][stem]
    for file in files:
        images, stem = listings[file.parent], normalize_name(file.stem)
        stems = [stem.removesuffix(ending) for ending in _MASK_ENDINGS] + [Path(stem).stem]
        if match := next((stem for stem in stems if stem in images), None):
            builder.images.append(ImageRecord(file, images.pop(match), mask_path=file))
        else:
            builder.report_problem(file, describe_unresolved_image([]), "missing_image")
    for image in sorted(image for images in listings.values() for image in images.values()):
        builder.report_unlabeled(image, "it has no mask")


def trace_mask_files(labels: LabelSet, trace: MaskTracer = trace_outline) -> LabelSet:
    """Replace each mask file by its fish as outlines. Unreadable masks go to `problems`.

    Args:
        labels: Frames without a mask file are kept unchanged.
        trace: Converts a bool mask to polygons. The default follows pixel borders exactly.
    """
    frames, problems = [], list(labels.problems)
    for frame in labels.frames:
        try:
            if frame.mask_path is not None and not len(frame.fish):
                frame = replace(frame, fish=read_mask_fish(frame, trace), mask_path=None)
            frames.append(frame)
        except MmfishError as error:
            problems.append(Problem(str(error), "unreadable_image", frame.mask_path))
    return replace(labels, frames=frames, problems=problems)


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write a binary PNG for each frame into `target / "masks"`, and return notes on losses."""
    for frame, name in zip(labels.frames, image_names, strict=True):
        write_image(target / "masks" / f"{Path(name).stem}.png", read_mask(frame) * np.uint8(255))
    notes = []
    if missing_count := sum(not outline for outline in labels.concatenate_fish().outlines):
        notes.append(f"{missing_count:,} fish have no outline, and are background in the masks.")
    if any(len(frame.fish) > 1 for frame in labels.frames):
        notes.append("Fish that touch are one connected region in the masks.")
    return notes
