"""Converts the .csv of `mmfish predict` to the records of its .json."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.named_columns import Table, normalize_name
from mmfish.io.results.metadata import FrameRecord, ResultMetadata
from mmfish.io.results.predictions import BOX_COLUMNS, COLUMNS, list_keypoint_columns
from mmfish.structures import HIDDEN, VISIBLE


def read_table_records(file: Path, metadata: ResultMetadata) -> list[dict[str, Any]]:
    """Return a COCO result for each row of `file`."""
    table = Table(file, ["image"])

    def read_numbers(*names: str) -> np.ndarray:
        columns = [
            table.parse_column(table.require_column([name], name))
            for name in map(normalize_name, names)
        ]
        return np.reshape(columns, (len(names), len(table.rows))).T

    paths = table.get_cells(table.require_column(["image"], "image"))
    frame_indices = np.nan_to_num(read_numbers("frame")[:, 0]).astype(int).tolist()
    angle_column = "box_angle_deg" if "box_angle_deg" in table.header else "angle_deg"
    keypoints = read_numbers(*list_keypoint_columns(metadata.skeleton, COLUMNS))
    keypoints[:, 2::3] = np.where(keypoints[:, 2::3] == 1, VISIBLE, HIDDEN)
    species = table.get_cells(table.require_column(["species"], "species"))
    columns = {
        "image_id": _find_image_ids(list(zip(paths, frame_indices, strict=True)), metadata, file),
        "category_id": _find_category_ids(species, metadata, file),
        "score": read_numbers("score")[:, 0].tolist(),
        "rotated_box": read_numbers(*BOX_COLUMNS[:4], angle_column).tolist(),
        "keypoints": keypoints.tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _find_image_ids(
    keys: list[tuple[str, int]], metadata: ResultMetadata, file: Path
) -> list[int | None]:
    """Look up each (path, frame index). Paths are compared without spaces, as cells are read."""
    images: dict[tuple[str, int], FrameRecord] = {}
    for image in metadata.images:
        other = images.setdefault((image.path.strip(), image.frame or 0), image)
        if other.path != image.path:
            raise MmfishError(
                f"{file}: {other.path!r} and {image.path!r} differ only in leading or trailing "
                "spaces, which a table does not preserve. Rename one, or predict to a .json file."
            )
    if unknown := next((key for key in keys if key not in images), None):
        raise MmfishError(f"{file}.meta.json does not list {unknown[0]}, frame {unknown[1]}.")
    return [images[key].id for key in keys]


def _find_category_ids(species: list[str], metadata: ResultMetadata, file: Path) -> list[int]:
    exact_ids = dict(zip(metadata.species, metadata.category_ids, strict=False))
    ids = {normalize_name(name): id_ for name, id_ in exact_ids.items()} | exact_ids
    for name in sorted(set(species) - ids.keys()):
        if normalize_name(name) not in ids:
            raise MmfishError(f"{file}.meta.json does not list the species {name!r}.")
        ids[name] = ids[normalize_name(name)]
    return [ids[name] for name in species]
