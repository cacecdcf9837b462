"""Labelme: one JSON file per image. Data that it has no field for is kept under one extra key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.geometry.outlines import trace_outline
from mmfish.io.embedded import decode_base64_image
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.extents import compute_box_corners, get_labeled_corners
from mmfish.io.labels.locate import (
    SameStemImageFinder,
)
from mmfish.io.labels.records import (
    ImageRecord,
    parse_image_size,
    parse_scale,
    parse_vertices,
)
from mmfish.io.labels.shapes import Shape, add_drawings
from mmfish.io.text import read_json
from mmfish.serialization import encode_json
from mmfish.structures import HIDDEN, Fish, LabelSet

_EXTENSION_KEY = "mmfish"


class _FileExtension(msgspec.Struct):
    keypoints: list[str]
    edges: list[tuple[str, str]]
    pairs: list[tuple[str, str]]
    categories: dict[str, int]
    mm_per_px: float | None
    description: str = ""


class _ShapeExtension(msgspec.Struct):
    """Fields of FishRecord."""

    category: str | None = None
    track: int | None = None
    crowd: bool | None = None
    score: float | None = None
    area: float | None = None


class _ShapeEntry(msgspec.Struct):
    label: str | int | None
    points: list[Any]
    shape_type: str | None = None
    group_id: Any = None
    flags: dict[str, Any] | None = None
    mask: str | None = None
    extension: _ShapeExtension | None = msgspec.field(default=None, name=_EXTENSION_KEY)


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[Any]
    image_path: str | None = None
    image_data: str | None = None
    image_width: Any = None
    image_height: Any = None
    extension: _FileExtension | None = msgspec.field(default=None, name=_EXTENSION_KEY)


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add Labelme files to `builder`. A file without shapes is a negative."""
    drawings = []
    image_finder = SameStemImageFinder()
    has_outlines = False
    for file in files:
        with builder.skip_invalid_record(file):
            document = msgspec.convert(read_json(file), _Document, strict=False)
            image = ImageRecord(
                file,
                # Renaming an image together with its label file leaves imagePath out of date.
                image_finder.find_image(file) or document.image_path or file.stem,
                size=parse_image_size(document.image_width, document.image_height),
                has_embedded_copy=bool(document.image_data),
            )
            if document.extension:
                _read_extension(document.extension, image, builder)
                has_outlines = True
            shapes = []
            for number, entry in enumerate(document.shapes, 1):
                with builder.skip_invalid_record(f"{file}, shape {number}", image):
                    shape = msgspec.convert(entry, _ShapeEntry, strict=False)
                    shapes += _read_shape(shape, number)
                    has_outlines |= shape.shape_type == "mask"
            drawings.append((image, shapes))
    add_drawings(drawings, builder, polygons_may_be_points=not has_outlines)
    builder.report_images_without_file(files, [image for image, _ in drawings])


def _read_extension(extension: _FileExtension, image: ImageRecord, builder: LabelBuilder) -> None:
    if not builder.categories:
        builder.declare_points(extension.keypoints)
        builder.edges += extension.edges
        builder.pairs += extension.pairs
        builder.categories |= extension.categories
        builder.description = extension.description
    image.mm_per_px = parse_scale(extension.mm_per_px)


def _read_shape(entry: _ShapeEntry, number: int) -> list[Shape]:
    shape_type, flags = entry.shape_type or "polygon", entry.flags or {}
    label = "" if entry.label is None else str(entry.label).strip()
    group = None if entry.group_id in (None, "") else str(entry.group_id)
    fields = msgspec.structs.asdict(entry.extension) if entry.extension else {}
    fields = {name: value for name, value in fields.items() if value is not None}
    points = parse_vertices(entry.points, min_count=1)
    kind: Any
    if shape_type == "mask":
        polygons = trace_outline(decode_base64_image(entry.mask or "", "L") > 0)
        if not polygons:
            raise ValueError("its mask is empty")
        return [
            Shape("polygon", label, polygon + points[0].astype(int), group or number)
            for polygon in polygons
        ]
    if shape_type in ("point", "circle") or (shape_type == "points" and len(points) == 1):
        if not label:
            raise ValueError("it is a point without a name")
        kind, points = "point", points[:1]
    elif shape_type in ("line", "linestrip", "points"):
        kind = "chain"
    elif shape_type == "rectangle":
        kind, points = "box", parse_vertices(points, min_count=2)
    elif shape_type in ("polygon", "rotation", "oriented_rectangle"):
        is_box = len(points) == 4 and (shape_type != "polygon" or flags.get("rotated_box"))
        kind, points = "corners" if is_box else "polygon", parse_vertices(points)
    else:
        raise ValueError(f"shapes of the type {shape_type!r} are not read")
    hidden = bool(flags.get("hidden") or flags.get("occluded"))
    return [Shape(kind, label, points, group, hidden, fields)]


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write a Labelme file for each frame into the directory `target`."""
    names = labels.skeleton.names
    extension = {
        "description": labels.description,
        "keypoints": names,
        "edges": [(names[start], names[end]) for start, end in labels.skeleton.edges],
        "pairs": [(names[left], names[right]) for left, right in labels.skeleton.pairs],
        "categories": dict(zip(labels.categories, labels.category_ids, strict=True)),
    }
    for frame, name in zip(labels.frames, image_names, strict=True):
        document = {
            "version": "5.4.1",
            "flags": {},
            "shapes": [
                shape
                for row in range(len(frame.fish))
                for shape in _build_shapes(frame.fish, row, labels)
            ],
            "imagePath": name,
            "imageData": None,
            "imageHeight": frame.height,
            "imageWidth": frame.width,
            _EXTENSION_KEY: extension | {"mm_per_px": frame.mm_per_px},
        }
        (target / name).with_suffix(".json").write_bytes(encode_json(document, indent=True))
    return []


def _build_shapes(fish: Fish, row: int, labels: LabelSet) -> Iterator[dict[str, Any]]:
    species = labels.categories[fish.categories[row]]
    shapes: list[tuple[str, str, np.ndarray, dict[str, bool]]] = []
    if np.isfinite(fish.boxes[row]).all():
        shapes.append((species, "rectangle", fish.boxes[row], {}))
    if np.isfinite(fish.rotated_boxes[row]).all():
        shapes.append((species, "polygon", compute_box_corners(fish[row]), {"rotated_box": True}))
    if get_labeled_corners(fish, row) is None:
        shapes += [(species, "polygon", polygon, {}) for polygon in fish.outlines[row] or []]
    # A fish that has only keypoints has no shape whose label is its species.
    fields: dict[str, Any] = {} if shapes else {"category": species}
    for index in np.flatnonzero(fish.labeled[row]):
        flags = {"hidden": True} if fish.visibility[row, index] == HIDDEN else {}
        shapes.append((labels.skeleton.names[index], "point", fish.keypoints[row, index], flags))
    numbers = {"track": fish.track_ids[row], "score": fish.scores[row], "area": fish.areas[row]}
    fields |= {key: value for key, value in numbers.items() if value >= 0}
    fields |= {"crowd": True} if fish.crowd[row] else {}
    for number, (label, shape_type, points, flags) in enumerate(shapes):
        yield {
            "label": label,
            "points": points.reshape(-1, 2).round(4).tolist(),
            "group_id": row,
            "description": "",
            "shape_type": shape_type,
            "flags": flags,
        } | ({_EXTENSION_KEY: fields} if fields and number == 0 else {})
