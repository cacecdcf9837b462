"""VGG Image Annotator, versions 1 and 2: a saved project, or its export as JSON or CSV."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.records import ImageRecord, parse_vertices, to_array
from mmfish.io.labels.shapes import Shape, add_drawings
from mmfish.io.tables import read_table
from mmfish.io.text import read_json

# Users name their own attributes, so the role of each is inferred from its name and its value.
_IDENTITY_KEY = re.compile(
    r"individual|instance|track|^id$|(fish|object|animal|group)\W?_?id", re.I
)
_AMBIGUOUS_KEY = re.compile(r"group|^(animal|fish|object)[\W_]*(s|no|nr|number)?\.?$", re.I)
_IDENTIFIER = re.compile(r".*\d[a-z]?|.|[A-Z]{2}")  # 3, "fish 3" or "B", unlike "salmon 0+"
_CLASS_KEY = re.compile(r"species|class|category|type", re.I)
_POINT_KEY = re.compile(r"point|part|landmark", re.I)
_SPECIES_KEYS = ("species", "class|category", "animal|^fish|^object$", "type|label|name")


class _Region(msgspec.Struct):
    shape_attributes: dict[str, Any]
    region_attributes: dict[str, Any] | None = None


class _ImageEntry(msgspec.Struct):
    filename: str
    regions: list[Any] | dict[str, Any]


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add VIA files to `builder`. VIA lists every image of a project, labeled or not."""
    drawings = []
    for file in files:
        is_table = file.suffix.lower() == ".csv"
        entries = _read_table_entries(file, builder) if is_table else _read_json_entries(file)
        for number, content in enumerate(entries, 1):
            with builder.skip_invalid_record(f"{file}, image {number}"):
                entry = msgspec.convert(content, _ImageEntry)
                if not entry.regions:
                    builder.report_unlabeled(f"{file}, {entry.filename}", "it has no regions", file)
                    continue
                image = ImageRecord(file, entry.filename)
                shapes = list(_read_regions(entry, image, builder))
                _name_unnamed_points(shapes)
                drawings.append((image, shapes))
    add_drawings(drawings, builder, polygons_may_be_points=True)


def _read_json_entries(file: Path) -> list[Any]:
    document = read_json(file)
    if isinstance(document, dict):
        document = document.get("_via_img_metadata", document)
    if not isinstance(document, dict | list):
        raise MmfishError(f"{file} is not a VIA file: it lists no images.")
    return list(document.values()) if isinstance(document, dict) else document


def _read_table_entries(file: Path, builder: LabelBuilder) -> list[Any]:
    rows = read_table(file)
    start = next((i for i, row in enumerate(rows) if "region_shape_attributes" in row), None)
    if start is None:
        raise MmfishError(f"{file} has no column named region_shape_attributes.")
    header = [name.lstrip("#") for name in rows[start]]
    regions: dict[str, list[Any]] = {}
    for row in rows[start + 1 :]:
        with builder.skip_invalid_record(f"{file}, the row of {row[0]}"):
            cells = dict(zip(header, row, strict=False))
            image_regions = regions.setdefault(cells["filename"], [])
            if shape := msgspec.json.decode(cells["region_shape_attributes"]):
                attributes = msgspec.json.decode(cells["region_attributes"])
                image_regions.append({"shape_attributes": shape, "region_attributes": attributes})
    return [{"filename": name, "regions": listed} for name, listed in regions.items()]


def _read_regions(entry: _ImageEntry, image: ImageRecord, builder: LabelBuilder) -> Iterator[Shape]:
    where = f"{image.label_file}, a region of {entry.filename}"
    regions = []
    for content in entry.regions.values() if isinstance(entry.regions, dict) else entry.regions:
        with builder.skip_invalid_record(where, image):
            regions.append(msgspec.convert(content, _Region))
    has_only_points = all(map(_is_point, regions))
    for region in regions:
        with builder.skip_invalid_record(where, image):
            yield _read_region(region, has_only_points)


def _is_point(region: _Region) -> bool:
    return region.shape_attributes.get("name") in ("point", "circle")


def _read_region(region: _Region, has_only_points: bool) -> Shape:
    geometry = region.shape_attributes
    values = {key: _format_value(value) for key, value in (region.region_attributes or {}).items()}
    values = {key: value for key, value in values.items() if value}
    group = None
    # The only attribute of a point is its name, even under a key such as `id`.
    if len(values) > _is_point(region):
        group = _pop_group(values, has_only_points)
    if _is_point(region):
        other_keys = sorted(values, key=lambda key: _find_species_rank(key) < 3)
        name_key = next(filter(_POINT_KEY.search, values), other_keys[0] if other_keys else "")
        name, species = values.pop(name_key, ""), _find_species(values, max_rank=1)
        center = parse_vertices([geometry["cx"], geometry["cy"]], min_count=1)
        return Shape(
            "point", name, center, group, record_fields={"category": species} if species else {}
        )
    species = _find_species(values, max_rank=len(_SPECIES_KEYS) - 1)
    if geometry["name"] == "rect":
        corners = parse_vertices(
            [geometry[key] for key in ("x", "y", "width", "height")], min_count=2
        )
        return Shape("box", species, corners.cumsum(axis=0), group)
    if geometry["name"] not in ("polygon", "polyline"):
        raise ValueError(f"regions of the shape {geometry['name']!r} are not read")
    points = np.transpose(to_array([geometry["all_points_x"], geometry["all_points_y"]]))
    if geometry["name"] == "polygon":
        return Shape("polygon", species, parse_vertices(points), group)
    return Shape("chain", species, parse_vertices(points, min_count=2), group)


def _pop_group(values: dict[str, str], has_only_points: bool) -> str | None:
    """Remove and return the value that identifies the fish.

    `animal: 2` is an identity and `animal: salmon` a species. Points without a box or polygon
    have nothing else to group them, so any such value does.
    """
    for key, value in values.items():
        if _CLASS_KEY.search(key):
            continue
        if _IDENTITY_KEY.search(key) or (
            _AMBIGUOUS_KEY.search(key) and (has_only_points or _IDENTIFIER.fullmatch(value))
        ):
            return values.pop(key)
    return None


def _find_species_rank(key: str) -> int:
    """The index of the first pattern of `_SPECIES_KEYS` that matches, or else their count."""
    matches = (rank for rank, pattern in enumerate(_SPECIES_KEYS) if re.search(pattern, key, re.I))
    return next(matches, len(_SPECIES_KEYS))


def _find_species(values: dict[str, str], max_rank: int) -> str:
    key = min(values, key=_find_species_rank, default="")
    return values[key] if _find_species_rank(key) <= max_rank else ""


def _format_value(value: Any) -> str:
    """Check boxes are saved as an object of the selected options."""
    if isinstance(value, dict):
        return " ".join(option for option, is_selected in value.items() if is_selected)
    return str(value).strip()


def _name_unnamed_points(shapes: list[Shape]) -> None:
    """If no point of an image has a name, number them in click order within each group."""
    points = [shape for shape in shapes if shape.kind == "point"]
    if not any(point.label for point in points):
        counts: Counter[Any] = Counter()
        for point in points:
            point.label = f"p{counts[point.group]}"
            counts[point.group] += 1
    elif not all(point.label for point in points):
        raise ValueError("one of its points has no name")
