"""COCO JSON. Its coordinates follow mmfish's convention and pass through unchanged."""

from __future__ import annotations

import codecs
import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.boxes import estimate_areas
from mmfish.geometry.outlines import compute_outline_area
from mmfish.io.coco_instances import encode_instances
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.extents import (
    compute_rectangle_corners,
    compute_upright_boxes,
    rotate_upright_box,
)
from mmfish.io.labels.records import (
    INVALID_RECORD_ERRORS,
    MAX_KEYPOINTS,
    FishRecord,
    ImageRecord,
    describe_error,
    parse_box_corners,
    parse_image_size,
    parse_scale,
    parse_vertices,
    to_array,
    to_float,
)
from mmfish.io.labels.run_lengths import trace_run_lengths
from mmfish.io.text import read_bytes, read_json
from mmfish.serialization import encode_json
from mmfish.structures import UNKNOWN_SPECIES, Fish, LabelSet, Problem, Skeleton

_GEOMETRY_KEYS = frozenset({"keypoints", "bbox", "segmentation", "rotated_box", "area", "score"})
_DECIMALS = 4  # of written coordinates
_Category = tuple[str, tuple[str, ...]]  # its name and its keypoint names


class _CategoryEntry(msgspec.Struct):
    id: int | str
    name: str | int | None = None
    supercategory: Any = None
    keypoints: list[str | int] | None = None
    skeleton: list[list[int | float | str]] | None = None
    flip_idx: Any = None


class _RunLengthMask(msgspec.Struct):
    counts: str | list[int]
    size: tuple[int, int]


class _ImageSubset(msgspec.Struct):
    split: Any = None
    subset: Any = None


class _ImageSubsets(msgspec.Struct):
    images: list[_ImageSubset]


def list_subsets(file: Path) -> list[str]:
    """Return the distinct `split` or `subset` values of the images; "" stands for none."""
    return sorted(set(_read_image_subsets(file))) or [""]


def _read_image_subsets(file: Path) -> list[str]:
    """Return each image's subset without decoding the annotations. Empty for an invalid file."""
    try:
        content = read_bytes(file).removeprefix(codecs.BOM_UTF8)
        images = msgspec.json.decode(content, type=_ImageSubsets).images
    except (RecursionError, ValueError):  # `read_document` names the cause
        return []
    return [str(image.split or image.subset or "") for image in images]


def read_records(
    files: Sequence[Path], builder: LabelBuilder, subsets: Container[tuple[Path, str]] | None = None
) -> None:
    """Add the images of the (file, subset) pairs in `subsets`, by default all, to `builder`."""
    for file in files:
        document = read_json(file)
        if subsets is not None:
            is_selected = [(file, subset) in subsets for subset in _read_image_subsets(file)]
            if not all(is_selected):
                _select_images(document, is_selected)
        read_document(document, file, builder)


def _select_images(document: dict[str, Any], is_selected: list[bool]) -> None:
    images = document["images"]
    document["images"] = list(compress(images, is_selected))
    ids = [{format_id(image.get("id")) for image in part} for part in (images, document["images"])]
    other_ids = ids[0] - ids[1]
    if isinstance(annotations := document.get("annotations"), list):
        document["annotations"] = [
            entry
            for entry in annotations
            if not isinstance(entry, dict) or format_id(entry.get("image_id")) not in other_ids
        ]


def read_document(document: Any, file: Path, builder: LabelBuilder) -> None:
    """Add a decoded COCO document to `builder`. Image names are relative to `file`."""
    for key in ("images", "annotations"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise MmfishError(f"{file} is not a COCO label file: it has no list of {key}.")
    if isinstance(info := document.get("info"), dict):
        builder.description = builder.description or str(info.get("description") or "")
    try:
        categories = _read_categories(document, file, builder)
    except INVALID_RECORD_ERRORS as error:
        raise MmfishError(f"{file}: a category is unusable, {describe_error(error)}.") from error
    images = _read_images(document["images"], file, builder)
    read_annotations(document["annotations"], images, categories, file, builder)


def _read_categories(
    document: dict[str, Any], file: Path, builder: LabelBuilder
) -> dict[str, _Category]:
    annotations = [entry for entry in document["annotations"] if isinstance(entry, dict)]
    usage = Counter(
        (
            format_id(entry.get("category_id", 1)),
            len(points) // 3 if isinstance(points, list) else 0,
        )
        for entry in annotations
        for points in [entry.get("keypoints")]
    )
    point_counts = {id_: count for (id_, count), _ in reversed(usage.most_common()) if count}
    used_ids = {id_ for id_, _ in usage}
    listed = document.get("categories") or [{"id": id_} for id_ in sorted(used_ids)]
    entries = msgspec.convert(listed, list[_CategoryEntry], strict=False)
    supercategories = [entry.supercategory for entry in entries]
    categories: dict[str, _Category] = {}
    used_names = set()
    for entry in entries:
        id_, name = str(entry.id), str(entry.name or UNKNOWN_SPECIES).strip()
        if id_ not in used_ids and len(entries) > 1 and name in supercategories:
            continue  # Roboflow lists the project itself as a category
        if id_ in categories:
            raise ValueError(f"the id {id_} is given to both {categories[id_][0]} and {name}")
        name = f"{name} {id_}" if name in used_names else name
        used_names.add(name)
        count = min(point_counts.get(id_, 0), MAX_KEYPOINTS + 1)
        names = tuple(map(str, entry.keypoints or Skeleton.create_unnamed(count).names))
        if len(set(names)) < len(names):
            raise ValueError(f"two of its points are named {Counter(names).most_common(1)[0][0]!r}")
        categories[id_] = name, names
        builder.categories.setdefault(name, _parse_id(id_))
        builder.declare_points(names)
        links = entry.skeleton or []
        first_index = 0 if any(0 in link for link in links) else 1
        by_index: dict[object, str] = dict(enumerate(names, first_index))
        builder.edges += [(by_index.get(link[0], ""), by_index.get(link[-1], "")) for link in links]
        if entry.flip_idx:
            builder.declare_flip_indices(names, entry.flip_idx, file)
    return categories


def _read_images(entries: list[Any], file: Path, builder: LabelBuilder) -> dict[str, ImageRecord]:
    images: dict[str, ImageRecord] = {}
    for number, entry in enumerate(entries, 1):
        try:
            if not isinstance(entry, dict):
                raise ValueError("it is not a JSON object")
            id_ = format_id(entry["id"])
            name = str(entry.get("file_name") or entry.get("coco_url") or entry["file_name"])
            size = parse_image_size(entry.get("width"), entry.get("height"))
            scale = parse_scale(entry.get("mm_per_px"))
        except INVALID_RECORD_ERRORS as error:
            builder.report_problem(
                f"{file}, image {number}", f"skipped, {describe_error(error)}", path=file
            )
            continue
        if id_ in images and images[id_].image != name:
            raise MmfishError(f"{file} gives the id {id_} to both {images[id_].image} and {name}.")
        images[id_] = ImageRecord(file, name, size=size, id=_parse_id(id_), mm_per_px=scale)
    builder.images += images.values()
    return images


def read_annotations(
    entries: list[Any],
    images: dict[str, ImageRecord],
    categories: dict[str, _Category],
    file: Path,
    builder: LabelBuilder,
) -> None:
    """Add each COCO annotation to its image, and report the invalid ones.

    Args:
        entries: The decoded annotations or results.
        images: The image records by id.
        categories: The species name and keypoint names by category id.
        file: The file that messages name. It is refused if most entries are invalid.
        builder: Receives the problems.
    """
    only_category = next(iter(categories)) if len(categories) == 1 else None
    problems = []
    for number, entry in enumerate(entries, 1):
        causes: list[str] = []
        image = None
        try:
            if not isinstance(entry, dict):
                raise ValueError("it is not a JSON object")
            image = images.get(format_id(entry["image_id"]))
            category = categories.get(format_id(entry.get("category_id", only_category)))
            if image is None or category is None:
                key = "image_id" if image is None else "category_id"
                raise ValueError(f"its {key} {entry.get(key)} is not listed")
            image.fish.append(_read_fish(entry, category, causes))
        except INVALID_RECORD_ERRORS as error:
            causes = [f"skipped, {describe_error(error)}"]
            if image is not None:
                image.has_skipped_fish = True
        if causes:
            id_ = entry.get("id", number) if isinstance(entry, dict) else number
            problems.append(Problem(f"{file}, annotation {id_}: {'; '.join(causes)}.", path=file))
    if len(problems) > max(len(entries) / 2, 2) or 0 < len(problems) == len(entries):
        raise MmfishError(f"{len(problems)} of {len(entries)} fish are unusable. {problems[0]}")
    builder.problems += problems


def _read_fish(entry: dict[str, Any], category: _Category, causes: list[str]) -> FishRecord:
    """An invalid field is reported in `causes`. The fish is kept while it has any geometry."""
    is_ignored = entry.get("iscrowd") in (1, "1") or entry.get("ignore") == 1
    fish = FishRecord(category[0], crowd=is_ignored)
    attributes = entry.get("attributes")
    attributes = attributes if isinstance(attributes, dict) else {}
    track = entry.get("track_id", attributes.get("track_id"))
    fish.track = track if isinstance(track, int | str) else None
    for key, value in entry.items():
        if key not in _GEOMETRY_KEYS or not (value or (key == "score" and value == 0)):
            continue
        try:
            if key == "keypoints":
                fish.points, fish.point_names = _read_points(value, len(category[1])), category[1]
            elif key == "bbox":
                x, y, width, height = _read_numbers(value, 4)
                fish.box = (
                    parse_box_corners(x, y, x + width, y + height) if width or height else None
                )
                if fish.box and attributes.get("rotation"):
                    degrees = to_float(attributes["rotation"])
                    fish.corners, fish.box = rotate_upright_box(fish.box, degrees), None
            elif key == "segmentation":
                fish.outline = _read_outline(value)
            elif key == "rotated_box":
                fish.corners = compute_rectangle_corners(*_read_numbers(value, 5))
            elif key == "area":
                fish.area = area if (area := to_float(value)) > 0 else math.nan
            else:
                fish.score = to_float(value)
        except INVALID_RECORD_ERRORS as error:
            causes.append(f"{key} left out, {describe_error(error)}")
    if fish.points is None and not fish.has_extent:
        raise ValueError("; ".join(causes) or "it has no keypoints, box or outline")
    return fish


def _read_numbers(values: Any, count: int) -> list[float]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise ValueError(f"{str(values)[:40]} is not a list of {count} numbers")
    return list(map(to_float, values))


def _read_points(values: Any, count: int) -> np.ndarray:
    points = to_array(values)
    if points.size != 3 * count:
        raise ValueError(f"it has {points.size} numbers where {count} points need {3 * count}")
    return points.reshape(count, 3)


def _read_outline(value: Any) -> list[np.ndarray] | None:
    if not isinstance(value, list):
        mask = msgspec.convert(value, _RunLengthMask, strict=False)
        return trace_run_lengths(mask.counts, *mask.size) or None
    polygons = value if isinstance(value[0], list) else [value]
    return [parse_vertices(polygon) for polygon in polygons if polygon] or None


def format_id(value: object) -> str:
    """Return an id as text. Arrays and data frames export the id 1 as 1.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_id(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None  # fits int64


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write one COCO file at `target`. It holds everything, so no note is returned."""
    target.write_bytes(encode_json(to_document(labels, image_names)))
    return []


def to_document(labels: LabelSet, image_names: Sequence[str]) -> dict[str, Any]:
    """Build the COCO document of `labels`, with `image_names` as each frame's `file_name`."""
    skeleton = labels.skeleton
    points: dict[str, Any] = {}
    if skeleton.names:
        points = {
            "keypoints": skeleton.names,
            "skeleton": [(a + 1, b + 1) for a, b in skeleton.edges],
        }
    if skeleton.pairs:
        points["flip_idx"] = skeleton.flip_indices
    images = [
        {"id": frame.id, "file_name": name, "width": frame.width, "height": frame.height}
        | ({"mm_per_px": frame.mm_per_px} if frame.mm_per_px else {})
        for frame, name in zip(labels.frames, image_names, strict=True)
    ]
    image_ids = [frame.id for frame in labels.frames for _ in range(len(frame.fish))]
    return {
        "info": {"description": labels.description} if labels.description else {},
        "images": images,
        "annotations": _build_annotations(
            labels.concatenate_fish(), image_ids, labels.category_ids
        ),
        "categories": [
            {"id": id_, "name": name, **points}
            for id_, name in zip(labels.category_ids, labels.categories, strict=True)
        ],
    }


def _build_annotations(
    fish: Fish, image_ids: list[int], category_ids: Sequence[int]
) -> list[dict[str, Any]]:
    entries = encode_instances(
        replace(fish, boxes=compute_upright_boxes(fish)), category_ids, _DECIMALS
    )
    # The area that OKS assumes, so that converting changes no score.
    box_areas = np.nan_to_num(fish.rotated_boxes[:, 2:4].prod(axis=1))
    assumed_areas = np.where(fish.labeled.any(axis=1), estimate_areas(fish), box_areas)
    for row, (entry, image_id) in enumerate(zip(entries, image_ids, strict=True)):
        area = (
            fish.areas[row]
            if fish.areas[row] > 0
            else compute_outline_area(fish.outlines[row] or [])
        )
        area = float(area or assumed_areas[row] or math.prod(entry["bbox"][2:]))
        entry.update(id=row + 1, image_id=image_id, iscrowd=int(fish.crowd[row]), area=area)
        entry.setdefault("segmentation", [])
        if "keypoints" in entry:
            entry["num_keypoints"] = int(np.count_nonzero(fish.visibility[row]))
        if np.isfinite(fish.scores[row]):
            entry["score"] = float(fish.scores[row])
    return entries
