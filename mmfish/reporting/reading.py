"""Reads the rows of a result, with the same column names for CSV and COCO JSON."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from mmfish.errors import MmfishError
from mmfish.io.dataframes import MAX_MAGNITUDE, TEXT_COLUMNS, map_text, read_dataframe
from mmfish.io.named_columns import normalize_name
from mmfish.io.results.metadata import ResultMetadata
from mmfish.io.text import read_bytes
from mmfish.structures import VISIBLE, Skeleton

# A size in pixels or millimetres, as opposed to a coordinate or a side of the detection box.
SIZE_COLUMN = re.compile(
    r"(?!b?box_|[xyz]_|wall_distance_)(?P<name>.+)(?<!_[xy])_(?P<unit>px|mm)(?P<squared>2?)"
)
_USED_COLUMN = re.compile(
    r"frame|time_s|fish|track_id|(box_)?([xy]_px|angle_deg)|[xyz]_mm|weight(_low|_high)?_g|bend_deg"
    r"|(speed_(bl|mm|px)|turn_deg)_(s|frame)|tail_beat_(hz|per_frame)|body_angle_deg|score"
    r"|wall_distance_(px|mm)|right_[xy]_px"
)
_Number = Annotated[float, msgspec.Meta(gt=-MAX_MAGNITUDE, lt=MAX_MAGNITUDE)] | None


class _CocoResult(msgspec.Struct, gc=False):
    image_id: int
    category_id: int
    rotated_box: tuple[_Number, _Number, _Number, _Number, _Number]
    heading: _Number = None
    keypoints: tuple[_Number, ...] = ()
    track_id: int | None = None


def read_table_rows(path: Path, skeleton: Skeleton) -> pd.DataFrame:
    """Read a CSV result. The columns of the head and tail keypoints become `head_*`, `tail_*`."""
    renames = {
        normalize_name(f"{end if index is None else skeleton.names[index]}_{part}"): f"{end}_{part}"
        for end, index in (("head", skeleton.head), ("tail", skeleton.tail))
        for part in ("x_px", "y_px", "visible")
    }
    names = {*TEXT_COLUMNS, *renames, "first_frame", "polarisation"}
    rows = read_dataframe(
        path,
        ["image", "track_id"],
        lambda name: name in names or _USED_COLUMN.fullmatch(name) or SIZE_COLUMN.fullmatch(name),
    )
    if "first_frame" in rows or "polarisation" in rows:
        raise MmfishError(f"{path} is a summary. Give the file that was the output of `track`.")
    if "image" not in rows or not {"length_px", "length_mm"} & set(rows):
        raise MmfishError(
            f"{path} is not a table from `predict`, `measure` or `track`: it needs the columns "
            "image, and length_px or length_mm."
        )
    if "x_px" not in rows:
        renames |= {"box_x_px": "x_px", "box_y_px": "y_px"}
    rows.columns = [renames.get(name, name) for name in rows]
    for name in {"species", "length_kind"} & set(rows):
        rows[name] = _unify_spelling(rows[name])
    return rows


def read_coco_rows(path: Path, metadata: ResultMetadata) -> pd.DataFrame:
    """Read a COCO results list. Images and species are named from `metadata` if it lists them."""
    try:
        content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
        records = msgspec.json.decode(content, type=list[_CocoResult])
        shape = len(records), len(metadata.skeleton), 3
        points = np.array([record.keypoints[: 3 * shape[1]] for record in records], float)
        points = points.reshape(shape)
    except (ValueError, msgspec.DecodeError) as error:
        raise MmfishError(
            f"{path} is not a list of results from `predict` or `track`: {error}."
        ) from error
    boxes = np.array([record.rotated_box for record in records], float).reshape(-1, 5)
    rows = tabulate_fish(boxes, points, metadata.skeleton)
    rows["angle_deg"] = np.array([record.heading for record in records], float)
    category_ids = pd.Series([record.category_id for record in records])
    species = dict(zip(metadata.category_ids, metadata.species, strict=True))
    default = "category {}" if category_ids.nunique() > 1 else "fish"
    rows["species"] = map_text(category_ids, lambda key: species.get(int(key), default.format(key)))
    image_ids = pd.Series([record.image_id for record in records])
    if records and records[0].track_id is not None:
        rows["track_id"] = np.array([record.track_id for record in records], float)
        rows["frame"] = image_ids - image_ids.min()
    elif metadata.images:
        images = tabulate_frames(metadata).drop_duplicates("id").set_index("id")
        if len(unlisted := image_ids[~image_ids.isin(images.index)]):
            raise MmfishError(
                f"{path} has the image id {unlisted.iloc[0]}, which its .meta.json does not list."
            )
        rows = rows.join(images.loc[image_ids, ["image", "frame", "time_s"]].reset_index(drop=True))
    else:
        rows["image"] = map_text(image_ids, "image {}".format)
    return rows


def tabulate_fish(boxes: np.ndarray, points: np.ndarray, skeleton: Skeleton) -> pd.DataFrame:
    """Return the geometry columns of (N, 5) rotated boxes and (N, K, 3) x, y and visibility."""
    columns = {"x_px": boxes[:, 0], "y_px": boxes[:, 1], "box_angle_deg": boxes[:, 4]}
    if skeleton.head is None or skeleton.tail is None:
        return pd.DataFrame(columns | {"length_px": boxes[:, 2], "length_kind": "box_length"})
    for end, index in (("head", skeleton.head), ("tail", skeleton.tail)):
        x, y, visibility = points[:, index].T
        columns |= {f"{end}_x_px": x, f"{end}_y_px": y, f"{end}_visible": visibility == VISIBLE}
    lengths = np.linalg.norm(points[:, skeleton.head, :2] - points[:, skeleton.tail, :2], axis=1)
    return pd.DataFrame(
        columns | {"length_px": lengths.round(2), "length_kind": "head_to_tail_point"}
    )


def tabulate_frames(metadata: ResultMetadata) -> pd.DataFrame:
    """Return a row for each processed image, with the number of fish that was found as `count`."""
    records = [msgspec.structs.astuple(record) for record in metadata.images]
    names = ["image", "id", "frame", "time_s", "width", "height", "count"]
    frames = pd.DataFrame(records, columns=names).astype(dict.fromkeys(names[1:], float))
    return frames.assign(image=map_text(frames["image"], str.strip))


def get_points(rows: pd.DataFrame, prefix: str = "") -> np.ndarray:
    """Return (N,) complex positions from two pixel columns; NaN if `rows` lacks them."""
    x, y = rows.reindex(columns=[f"{prefix}x_px", f"{prefix}y_px"]).to_numpy(float).T
    return x + 1j * y


def _unify_spelling(cells: pd.Series) -> pd.Categorical:
    """Give `Cod` and `cod.`, typed into a column of `cod`, the most frequent spelling."""
    by_key: dict[str, str] = {}
    spellings = {
        name: by_key.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        for name in cells.value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    }
    return map_text(cells, spellings.__getitem__)
