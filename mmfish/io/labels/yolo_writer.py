"""Writes YOLO data sets as Ultralytics loads them: images, labels and data.yaml."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from mmfish.io.labels.extents import compute_box_corners, compute_upright_boxes
from mmfish.io.text import read_yaml
from mmfish.structures import Fish, LabelSet

_MAX_OVERHANG = 0.01  # Ultralytics drops an image that has a coordinate further outside


def write_poses(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write a box and keypoints for each fish, and return notes on what was lost."""
    outside_count = 0

    def encode_rows(fish: Fish, size: np.ndarray) -> np.ndarray:
        nonlocal outside_count
        points = np.dstack([fish.keypoints / size, fish.visibility])
        is_inside = _is_inside(points[..., :2]).all(axis=-1)
        outside_count += int((fish.labeled & ~is_inside).sum())
        points[~is_inside] = 0
        flat_points = points.reshape(len(fish), 3 * points.shape[1])
        return np.hstack([_encode_boxes(fish, size), flat_points])

    skeleton = labels.skeleton
    config: dict[str, Any] = {
        "kpt_shape": [len(skeleton), 3],
        "kpt_names": {index: list(skeleton.names) for index in range(len(labels.categories))},
    }
    if skeleton.pairs:
        config["flip_idx"] = skeleton.flip_indices
    notes = _write_rows(labels, image_names, target, encode_rows, config)
    if outside_count:
        notes.append(f"YOLO cannot hold points outside the image: {outside_count:,} left out.")
    return notes


def write_boxes(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write an upright box for each fish, and return notes on what was lost."""
    return _write_rows(labels, image_names, target, _encode_boxes)


def write_rotated_boxes(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write four corners for each fish, and return notes on what was lost."""
    return _write_polygons(
        labels, image_names, target, lambda fish: list(compute_box_corners(fish))
    )


def write_outlines(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write one polygon for each fish, and return notes on what was lost."""
    notes = _write_polygons(
        labels, image_names, target, lambda fish: list(map(_join_parts, fish.outlines))
    )
    if count := sum(len(outline or ()) > 1 for outline in labels.concatenate_fish().outlines):
        notes.append(f"{count:,} outlines in several parts are joined by lines.")
    return notes


def declare_splits(
    root: Path, directories: Mapping[str, Path], train_and_val: Sequence[Sequence[str]] | None
) -> list[str]:
    """Replace the data.yaml of each written split by one in `root` that declares all splits.

    Args:
        root: The output directory.
        directories: The directory of each split: `root` itself, or one inside it.
        train_and_val: To divide the train directory, the names of its train and its val images.

    Returns:
        A note if the data set has no val split of its own.
    """
    config = read_yaml(next(iter(directories.values())) / "data.yaml")
    entries, notes = {}, []
    for split, directory in directories.items():
        (directory / "data.yaml").unlink()
        entries[split] = (directory / "images").relative_to(root).as_posix()
    if train_and_val:
        image_directory = entries["train"]
        for split, names in zip(("train", "val"), train_and_val, strict=True):
            entries[split] = f"{split}.txt"
            lines = "".join(f"./{image_directory}/{name}\n" for name in names)
            (root / entries[split]).write_text(lines, encoding="utf-8")
        train_count, val_count = map(len, train_and_val)
        notes.append(
            f"Ultralytics requires a val split: train.txt lists {train_count:,} images, and "
            f"val.txt the other {val_count:,}."
        )
    elif "train" in entries and "val" not in entries:
        entries["val"] = entries["train"]
        notes.append(
            "Ultralytics requires a val split, so data.yaml declares identical train and val "
            "images. Scores on that val split are meaningless."
        )
    _write_config(root, entries | config)
    return notes


def _write_polygons(
    labels: LabelSet,
    image_names: Sequence[str],
    target: Path,
    get_polygons: Callable[[Fish], list[np.ndarray]],
) -> list[str]:
    clipped_count = 0

    def encode_rows(fish: Fish, size: np.ndarray) -> list[np.ndarray]:
        nonlocal clipped_count
        rows = [(polygon / size).ravel() for polygon in get_polygons(fish)]
        clipped_count += sum(np.isfinite(row).all() and not _is_inside(row).all() for row in rows)
        return [np.where(_is_inside(row), row, row.clip(0, 1)) for row in rows]

    notes = _write_rows(labels, image_names, target, encode_rows)
    if clipped_count:
        notes.append(f"{clipped_count:,} fish had corners outside the image, moved onto its edge.")
    return notes


def _write_rows(
    labels: LabelSet,
    image_names: Sequence[str],
    target: Path,
    encode_rows: Callable[[Fish, np.ndarray], Any],
    config: dict[str, Any] | None = None,
) -> list[str]:
    (target / "labels").mkdir()
    skipped_count = 0
    for frame, name in zip(labels.frames, image_names, strict=True):
        rows = encode_rows(frame.fish, np.array([frame.width, frame.height]))
        lines = [
            f"{category} {' '.join(f'{value:.7f}'.rstrip('0').rstrip('.') for value in row)}\n"
            for category, row in zip(frame.fish.categories, rows, strict=True)
            if np.isfinite(row).all()
        ]
        skipped_count += len(rows) - len(lines)
        (target / "labels" / f"{Path(name).stem}.txt").write_text("".join(lines))
    _write_config(target, {"names": dict(enumerate(labels.categories))} | (config or {}))
    if skipped_count:
        return [f"{skipped_count:,} fish lack this kind of label, and are left out."]
    return []


def _write_config(directory: Path, config: dict[str, Any]) -> None:
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)
    (directory / "data.yaml").write_text(text, encoding="utf-8")


def _encode_boxes(fish: Fish, size: np.ndarray) -> np.ndarray:
    """Return (N, 4) normalized center x, center y, width and height."""
    boxes = compute_upright_boxes(fish)
    # Collinear keypoints give a box of zero height, which a detector cannot learn.
    is_degenerate = np.tile(boxes[:, 2:] - boxes[:, :2] < 1, 2)
    boxes = ((boxes + np.where(is_degenerate, [-1, -1, 1, 1], 0)) / np.tile(size, 2)).clip(0, 1)
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])


def _is_inside(normalized: np.ndarray) -> np.ndarray:
    return abs(normalized - 0.5) < 0.5 + _MAX_OVERHANG


def _join_parts(outline: list[np.ndarray] | None) -> np.ndarray:
    """Return one polygon that connects the parts of `outline` by lines of zero width."""
    if not outline or len(outline) == 1:
        return outline[0] if outline else np.full((1, 2), np.nan)
    origin = outline[0][:1]
    return np.concatenate([piece for part in outline for piece in (part, part[:1], origin)])
