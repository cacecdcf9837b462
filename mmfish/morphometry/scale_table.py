"""Reads a scale for each image from a table or from labels, and matches it to the images."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PureWindowsPath

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.labels.rulers import MAX_SCALE_SPREAD
from mmfish.io.media.listing import MEDIA_SUFFIXES
from mmfish.io.named_columns import MM_PER_UNIT, Table, normalize_unit

logger = logging.getLogger(__name__)

LABEL_SUFFIXES = (".json", ".xml", ".tps")
IMAGE_COLUMNS = (  # in order of preference
    *("image", "file", "filename", "file_name", "image_name", "image_file", "image_path", "path"),
    *("photo", "photo_name", "picture", "video", "name", "label", "image_id", "photo_id"),
)
_MM_PER_UNIT = MM_PER_UNIT | {"um": 0.001, "\N{GREEK SMALL LETTER MU}m": 0.001}
_UNIT = rf"(?P<unit>{'|'.join(_MM_PER_UNIT)}|inch|inches)"
_PIXELS = "(?:px|pix|pixels?)"
# Normalized column names, in which "mm/px" is "mm_px", and "in_pixels" is no inch per pixel.
_PIXEL_SIZE = re.compile(rf"(?:.*_)?(?!in_pix|in_px){_UNIT}_?(?:per_?)?{_PIXELS}(?:_.*)?")
_NAMED_PIXEL_SIZE = re.compile(rf"{_PIXELS}_(?:size|width)_(?:in_)?{_UNIT}")
_PIXEL_DENSITY = re.compile(rf"(?:.*_)?{_PIXELS}_?(?:per_?)?{_UNIT}(?:_.*)?")
_RULER = "(?:ruler|scale|bar|known|reference|distance)(?:_[a-z]+)*?"
_RULER_LENGTH = re.compile(rf"{_RULER}_{_UNIT}")
_RULER_PIXELS = re.compile(rf"{_RULER}_{_PIXELS}")

PathKey = tuple[str, ...]  # the stem of a file, then its directories from the innermost


def read_image_scales(path: Path, image_paths: Iterable[Path]) -> dict[Path, float | None]:
    """Return the mm per pixel of each image that `path` lists; None where it is in doubt.

    Args:
        path: A table, or labels that have scales or ruler lines.
        image_paths: The images and videos that are measured.
    """
    is_labels = path.is_dir() or path.suffix.lower() in LABEL_SUFFIXES
    rows: dict[str, list[tuple[PathKey, str, float]]] = defaultdict(list)
    for name, scale in _read_label_scales(path) if is_labels else _read_table_scales(path):
        key, suffix = _split_path(name)
        rows[key[0]].append((key, suffix, scale))
    has_one_directory = len({key[1:] for group in rows.values() for key, _, _ in group}) == 1
    images = defaultdict(list)
    for image_path in dict.fromkeys(image_paths):
        key, suffix = _split_path(str(image_path.absolute()))
        images[key[0]].append((key, suffix, image_path))

    scales: dict[Path, float | None] = {}
    for stem in images.keys() & rows.keys():
        ranks = np.array(
            [
                [_rank_match(row[:2], image[:2], has_one_directory) for row in rows[stem]]
                for image in images[stem]
            ]
        )
        is_best_image = ranks == ranks.max(axis=0)
        for index, (*_, image_path) in enumerate(images[stem]):
            is_match = is_best_image[index] & (ranks[index] == max(ranks[index].max(), 1))
            values = [rows[stem][row][2] for row in np.flatnonzero(is_match)]
            if not values:
                continue
            if is_best_image[:, is_match].sum(axis=0).max() > 1:
                cause = "its row also names another image; add the directories to the names"
            elif max(values) > (1 + MAX_SCALE_SPREAD) * min(values):
                cause = f"its rows give {min(values):.4g} and {max(values):.4g} mm per pixel"
            else:
                scales[image_path] = float(np.mean(values))
                continue
            logger.warning("%s: %s gets no scale, as %s.", path, image_path, cause)
            scales[image_path] = None
    if not scales:
        raise MmfishError(f"{path} has a scale for none of the images to measure.")
    return scales


def _split_path(name: str) -> tuple[PathKey, str]:
    """Return the key and the media suffix of a path from any operating system."""
    path = PureWindowsPath(unicodedata.normalize("NFC", name).casefold())
    suffix = path.suffix if path.suffix in MEDIA_SUFFIXES else ""
    directories = [part for part in path.parent.parts if part != ".."]
    return (path.name.removesuffix(suffix), *directories[::-1]), suffix


def _rank_match(
    row: tuple[PathKey, str], image: tuple[PathKey, str], has_one_directory: bool
) -> int:
    """Rank by common directories, then by suffix. 0 if the row is for another directory."""
    common_count = len([*takewhile(bool, map(str.__eq__, row[0], image[0]))])
    if common_count < min(len(row[0]), 2) and not has_one_directory:
        return 0
    return 2 * common_count + (row[1] == image[1])


def _read_label_scales(path: Path) -> list[tuple[str, float]]:
    from mmfish.io.labels import read_labels

    labels = read_labels(path, require_images=False)
    for problem in labels.problems:
        if getattr(problem, "kind", None) != "missing_image":
            logger.warning("%s", problem)
    frames = [frame for frame in labels.frames if frame.mm_per_px]
    return [(str(frame.path.absolute()), frame.mm_per_px or 0) for frame in frames]


def _read_table_scales(path: Path) -> list[tuple[str, float]]:
    table = Table(path, IMAGE_COLUMNS)
    name_column = next((name for name in IMAGE_COLUMNS if name in table.header), "")
    names = table.get_cells(name_column)
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = _compute_scales(table).tolist()
    rows = [row for row in zip(names, scales, strict=True) if row[0] and not math.isnan(row[1])]
    for name, scale in rows:
        if not 0 < scale < math.inf:
            logger.warning("%s: %s gets no scale from %g mm per pixel.", path, name, scale)
    return [(name, scale) for name, scale in rows if 0 < scale < math.inf]


def _compute_scales(table: Table) -> np.ndarray:
    """Return (N,) mm per pixel, from the columns whose names state their units."""

    def find_column(pattern: re.Pattern[str]) -> tuple[np.ndarray, float] | None:
        """Return the values of the first matching column, and the size of its unit in mm."""
        for match in filter(None, map(pattern.fullmatch, table.header)):
            unit = normalize_unit(match.groupdict().get("unit", "mm"))
            return table.parse_column(match[0]), _MM_PER_UNIT[unit]
        return None

    if size := find_column(_NAMED_PIXEL_SIZE) or find_column(_PIXEL_SIZE):
        return size[0] * size[1]
    if density := find_column(_PIXEL_DENSITY):
        return density[1] / density[0]
    if length := find_column(_RULER_LENGTH):
        if pixels := find_column(_RULER_PIXELS):
            return length[0] * length[1] / pixels[0]
        if {"x1", "y1", "x2", "y2"} <= set(table.header):
            x1, y1, x2, y2 = map(table.parse_column, ("x1", "y1", "x2", "y2"))
            return length[0] * length[1] / np.hypot(x2 - x1, y2 - y1)
    raise MmfishError(
        f"{table.path} needs a column with the units of the scale, such as mm_per_px or "
        f"px_per_cm, or both ruler_mm and ruler_px. It has {', '.join(table.header)}."
    )
