"""DOTA: one text file for each image, with four corners and a class on each line."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.extents import compute_box_corners
from mmfish.io.labels.locate import SameStemImageFinder
from mmfish.io.labels.records import FishRecord, ImageRecord, parse_vertices
from mmfish.io.tables import parse_number, split_number_fields
from mmfish.io.text import read_text
from mmfish.structures import LabelSet

_HEADER_PREFIXES = ("imagesource:", "gsd:", "#")


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Read label files. An empty file is a negative; an image without a file is reported."""
    image_finder = SameStemImageFinder()
    for file in files:
        path = image_finder.find_image(file)
        if path and not file.exists():
            builder.report_unlabeled(path, "it has no label file", path)
            continue
        with builder.skip_invalid_record(file):
            image = ImageRecord(file, path or f"{file.stem}.png")
            for number, line in enumerate(read_text(file).splitlines(), 1):
                fields = split_number_fields(line)
                if fields and not fields[0].startswith(_HEADER_PREFIXES):
                    with builder.skip_invalid_record(f"{file}, line {number}", image):
                        image.fish.append(_parse_row(fields))
            builder.images.append(image)


def _parse_row(fields: list[str]) -> FishRecord:
    if len(fields) < 9:
        raise ValueError("it is not eight coordinates and a class")
    has_difficulty = len(fields) > 9 and fields[-1].isdecimal()
    species = " ".join(fields[8:-1] if has_difficulty else fields[8:])
    return FishRecord(
        species, corners=parse_vertices([parse_number(field) for field in fields[:8]])
    )


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write `target`/labelTxt, and return a note for each species name that had to change."""
    directory = target / "labelTxt"
    directory.mkdir()
    classes = ["-".join(name.replace(";", " ").split()) for name in labels.categories]
    for frame, name in zip(labels.frames, image_names, strict=True):
        lines = [
            f"{' '.join(f'{value:.2f}' for value in corners.ravel())} {classes[category]} 0\n"
            for corners, category in zip(
                compute_box_corners(frame.fish), frame.fish.categories, strict=True
            )
            if np.isfinite(corners).all()
        ]
        (directory / f"{Path(name).stem}.txt").write_text("".join(lines), encoding="utf-8")
    renamed = zip(labels.categories, classes, strict=True)
    return [f"The species {old!r} is written as {new!r}." for old, new in renamed if old != new]
