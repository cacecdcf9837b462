"""The two formats of predictions: a CSV table and a COCO results list."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.coco_instances import encode_instances, flatten_keypoints
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.results.frame_journal import JournalEntry
from mmfish.io.results.metadata import ResultMetadata, get_length_kind
from mmfish.io.results.writer import CsvEncoder, JsonListEncoder, Row, RowEncoder
from mmfish.io.tables import escape_formula
from mmfish.io.text import read_json
from mmfish.structures import VISIBLE, Fish, Skeleton

if TYPE_CHECKING:
    import pandas as pd

BOX_COLUMNS = ("box_x_px", "box_y_px", "box_length_px", "box_width_px", "box_angle_deg")
COLUMNS = (
    *("image", "frame", "time_s", "fish", "species", "score", "angle_deg", "length_px"),
    *BOX_COLUMNS,
)
DECIMALS = 2  # of pixels and degrees: far below the error of any model
_TEXT_COLUMNS = ("image", "species", "length_kind")


def list_keypoint_columns(skeleton: Skeleton, reserved_names: Sequence[str]) -> list[str]:
    """Return the header for `build_keypoint_cells`. A name in `reserved_names` gets a prefix."""
    names = [f"{name}_{part}" for name in skeleton.names for part in ("x_px", "y_px", "visible")]
    return [f"point_{name}" if name in reserved_names else name for name in names]


def build_keypoint_cells(fish: Fish, flags: np.ndarray) -> list[list[float]]:
    """Return x, y and the flag from (N, K) `flags` of each keypoint, for each fish."""
    return flatten_keypoints(fish.keypoints, flags, DECIMALS)


def list_prediction_columns(skeleton: Skeleton) -> list[str]:
    return [*COLUMNS, *list_keypoint_columns(skeleton, COLUMNS), "length_kind", "unfamiliar"]


def build_prediction_rows(
    fish: Fish,
    skeleton: Skeleton,
    species: Sequence[str],
    image: str | None = None,
    frame: int | None = None,
    time_s: float | None = None,
) -> list[list[Any]]:
    """Return a row with the cells of `list_prediction_columns` for each fish of one frame."""
    lengths = fish.rotated_boxes[:, 2]
    if skeleton.head is not None and skeleton.tail is not None:
        axes = fish.keypoints[:, skeleton.head] - fish.keypoints[:, skeleton.tail]
        lengths = np.linalg.norm(axes, axis=1)
    geometry = np.column_stack([fish.headings, lengths, fish.rotated_boxes])
    geometry_cells, length_kind = geometry.round(DECIMALS).tolist(), get_length_kind(skeleton)
    return [
        [
            *(image, frame, time_s, row + 1, species[fish.categories[row]]),
            round(float(fish.scores[row]), 3),
            *geometry_cells[row],
            *keypoint_cells,
            length_kind,
            int(fish.unfamiliar[row]),
        ]
        for row, keypoint_cells in enumerate(build_keypoint_cells(fish, fish.visibility == VISIBLE))
    ]


def convert_to_dataframe(rows: Iterable[Row], skeleton: Skeleton) -> pd.DataFrame:
    """Return prediction rows as a table whose column types do not depend on the rows."""
    import pandas as pd

    columns = list_prediction_columns(skeleton)
    integer_columns = {"fish", "unfamiliar", *list_keypoint_columns(skeleton, COLUMNS)[2::3]}
    dtypes: dict[str, Any] = {
        name: int if name in integer_columns else float
        for name in columns
        if name not in _TEXT_COLUMNS
    }
    return pd.DataFrame(rows, columns=columns).astype(dtypes | {"frame": "Int64"})


def build_prediction_dataframe(
    fish: Fish,
    skeleton: Skeleton,
    species: Sequence[str],
    image: str | None = None,
    frame: int | None = None,
    time_s: float | None = None,
) -> pd.DataFrame:
    """Return the fish of one frame as a table with the columns of the CSV file."""
    rows = build_prediction_rows(fish, skeleton, species, image, frame, time_s)
    return convert_to_dataframe(rows, skeleton)


def build_entry_rows(entry: JournalEntry, metadata: ResultMetadata) -> list[list[Any]]:
    position = escape_invalid_utf8(entry.path), entry.video_index, entry.seconds
    return build_prediction_rows(entry.fish, metadata.skeleton, metadata.species, *position)


def encode_coco_results(
    image_id: int, fish: Fish, category_ids: Sequence[int]
) -> list[dict[str, Any]]:
    """Return a COCO result, with its `heading` in degrees, for each fish of one frame."""
    return [
        {"image_id": image_id, **record, "score": round(score, 5), "heading": heading}
        | ({"unfamiliar": True} if is_unfamiliar else {})
        for record, is_unfamiliar, score, heading in zip(
            encode_instances(fish, category_ids, DECIMALS),
            fish.unfamiliar,
            fish.scores.tolist(),
            fish.headings.round(DECIMALS).tolist(),
            strict=True,
        )
    ]


def check_prediction_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".json"):
        raise MmfishError(f"{path}: predictions are written as .csv or .json.")


def create_prediction_encoder(path: Path, metadata: ResultMetadata) -> RowEncoder:
    """Return the encoder for the suffix of `path`."""
    if path.suffix.lower() == ".csv":
        columns = list_prediction_columns(metadata.skeleton)
        return CsvEncoder(columns, lambda entry: build_entry_rows(entry, metadata))
    category_ids = metadata.category_ids
    return JsonListEncoder(lambda entry: encode_coco_results(entry.id, entry.fish, category_ids))


def read_prediction_rows(path: Path, metadata: ResultMetadata) -> Iterator[Row]:
    """Yield the rows of a prediction file that is as `metadata`'s run wrote it."""
    if path.suffix.lower() == ".csv":
        yield from _read_csv_rows(path, metadata)
        return
    records = iter(read_json(path))
    for image in metadata.images:
        if image.fish:
            fish = _decode_coco_results(list(islice(records, image.fish)), metadata)
            position = image.path, image.frame, image.time_s
            yield from build_prediction_rows(fish, metadata.skeleton, metadata.species, *position)


def _read_csv_rows(path: Path, metadata: ResultMetadata) -> Iterator[Row]:
    texts = {*metadata.species, *(image.path for image in metadata.images), metadata.length_kind}
    text_by_cell = {escape_formula(text): text for text in texts}
    is_text = [name in _TEXT_COLUMNS for name in list_prediction_columns(metadata.skeleton)]
    with path.open(encoding="utf-8", newline="") as file:
        for row in islice(csv.reader(file), 1, None):
            yield [
                text_by_cell[cell] if is_text_cell else float(cell or "nan")
                # Site and video are dropped. Files of version 0.3 end before `unfamiliar`.
                for cell, is_text_cell in zip([*row, "0"], is_text, strict=False)
            ]


def _decode_coco_results(records: list[dict[str, Any]], metadata: ResultMetadata) -> Fish:
    keypoints = np.array([record.get("keypoints", []) for record in records], float)
    keypoints = keypoints.reshape(len(records), len(metadata.skeleton), 3)
    return Fish.create(
        keypoints[..., :2],
        visibility=keypoints[..., 2],
        rotated_boxes=[record.get("rotated_box", [None] * 5) for record in records],
        headings=[record["heading"] for record in records],
        unfamiliar=["unfamiliar" in record for record in records],
        scores=[record["score"] for record in records],
        categories=[metadata.category_ids.index(record["category_id"]) for record in records],
    )
