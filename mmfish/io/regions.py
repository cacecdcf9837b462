"""Regions files: arenas, ignored regions, zones and counting lines, as a list or from Labelme."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.text import read_json
from mmfish.serialization import encode_json

# Limits that bound the time per detection; a 1536-well plate is within them.
MAX_REGION_COUNT, MAX_POINT_COUNT = 2000, 1000
CIRCLE_POINT_COUNT = 96  # the polygon of a circle is within 0.06% of its radius
REGION_COLORS = {  # RGB, from Okabe and Ito's palette
    "arena": (0, 114, 178),
    "ignore": (128, 128, 128),
    "zone": (0, 158, 115),
    "line": (213, 94, 0),
}
_TYPE_PATTERN = re.compile(r"(?<![a-z])(arena|ignore|zone|line)d?(?![a-z])", re.IGNORECASE)

_Coordinate = Annotated[float, msgspec.Meta(gt=-1e6, lt=1e6)]
_Points = Annotated[list[tuple[_Coordinate, _Coordinate]], msgspec.Meta(max_length=MAX_POINT_COUNT)]


class Region(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A polygon or a polyline, in the pixels of a frame."""

    name: str
    type: Literal["arena", "ignore", "zone", "line"]
    points: _Points
    count: Annotated[int, msgspec.Meta(gt=0)] | None = None  # the number of fish in an arena
    width_mm: Annotated[float, msgspec.Meta(gt=0, lt=1e9)] | None = None  # an arena's extent in x


class _LabelmeShape(msgspec.Struct):
    label: str
    points: _Points
    shape_type: str | None = None
    description: str | None = None


class _LabelmeFile(msgspec.Struct, rename="camel"):
    shapes: list[Any]
    image_width: int | None = None
    image_height: int | None = None


def read_regions(path: str | Path, image_size: tuple[int, int] = (0, 0)) -> list[Region]:
    """Read a Labelme file, or a JSON list of regions. See `parse_regions`."""
    return parse_regions(read_json(Path(path)), path, image_size)


def encode_regions(regions: Sequence[Region]) -> bytes:
    """Return the content of a list file, with a region per line."""
    return b"[\n%b\n]\n" % b",\n".join(map(encode_json, regions))


def parse_regions(
    document: Any, source: str | Path, image_size: tuple[int, int] = (0, 0)
) -> list[Region]:
    """Validate regions, and convert rectangles and circles to polygons.

    Args:
        document: A decoded Labelme file, or a list of `Region` objects or dictionaries.
        source: Names `document` in errors.
        image_size: The width and height of the frames that the regions must fit; 0 if unknown.

    Returns:
        The regions. Repeated names are numbered, except that zones may share a name.
    """
    is_labelme, location = isinstance(document, dict), str(source)
    try:
        if is_labelme:
            document = _get_labelme_shapes(document, image_size)
        if not isinstance(document, list | tuple):
            raise ValueError("expected a list of regions, or a Labelme file")
        if len(document) > MAX_REGION_COUNT:
            raise ValueError(f"it has {len(document)} regions; the limit is {MAX_REGION_COUNT}")
        regions = []
        for number, record in enumerate(document, 1):
            location = f"{source}, region {number}"
            fields = _convert_labelme_shape(record) if is_labelme else record
            regions.append(_build_region(fields, image_size))
    except (msgspec.ValidationError, ValueError) as error:
        raise MmfishError(f"{location}: {error}.") from error
    return _number_repeated_names(regions)


def _get_labelme_shapes(document: dict[str, Any], image_size: tuple[int, int]) -> list[Any]:
    if "shapes" not in document:
        raise ValueError("expected a list of regions, or a Labelme file with `shapes`")
    file = msgspec.convert(document, _LabelmeFile, strict=False)
    size = file.image_width, file.image_height
    if all(size) and all(image_size) and size != tuple(image_size):
        raise ValueError(
            "it was drawn on an image of {}x{} pixels, but the frames are {}x{}".format(
                *size, *image_size
            )
        )
    return file.shapes


def _convert_labelme_shape(record: Any) -> dict[str, Any]:
    """The label gives the type, as in `arena 1` or `zone: top`. The description gives settings."""
    shape = msgspec.convert(record, _LabelmeShape)
    name, points = shape.label, shape.points
    is_line = shape.shape_type in ("line", "linestrip")
    match = _TYPE_PATTERN.search(name)
    region_type = match[1].lower() if match else "line" if is_line else "zone"
    name = re.sub(rf"^\s*{region_type}\s*:", "", name, flags=re.IGNORECASE)
    if shape.shape_type == "circle" and len(points) == 2:
        center, edge = (complex(*point) for point in points)
        angles = np.linspace(0, 2 * np.pi, CIRCLE_POINT_COUNT, endpoint=False)
        circle = center + abs(edge - center) * np.exp(1j * angles)
        points = [(point.real, point.imag) for point in circle.round(3).tolist()]
    elif shape.shape_type in ("point", "points", "mask") or is_line != (region_type == "line"):
        shape_type = shape.shape_type or "polygon"
        raise ValueError(
            f"{shape.label!r} is a {shape_type}, which cannot be of type {region_type}"
        )
    settings = re.findall(r"(count|width_mm)\s*[=:]\s*([^\s;]*[^\s;,])", shape.description or "")
    return {"name": name, "type": region_type, "points": points, **dict(settings)}


def _build_region(record: Any, image_size: tuple[int, int]) -> Region:
    fields = msgspec.convert(msgspec.json.decode(encode_json(record)), dict[str, Any])
    fields = {key.strip().lower(): value for key, value in fields.items()}
    if isinstance(fields.get("type"), str):
        fields["type"] = fields["type"].strip().lower()
    region = msgspec.convert({"name": ""} | fields, Region, strict=False)
    name, points = region.name.strip() or region.type, region.points
    if region.type != "arena" and (region.count or region.width_mm):
        raise ValueError(f"the {region.type} {name!r} has count or width_mm, which need an arena")
    if region.type != "line" and len(points) == 2:
        (left, top), (right, bottom) = points
        points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    dimension_count = 1 if region.type == "line" else 2
    if len(points) < 2 or np.linalg.matrix_rank(np.diff(points, axis=0)) < dimension_count:
        extent = "length" if region.type == "line" else "area"
        raise ValueError(f"the {len(points)} points of {name!r} have no {extent}")
    is_outside = (np.min(points, axis=0) > image_size) | (np.max(points, axis=0) < 0)
    if all(image_size) and is_outside.any():
        raise ValueError("{!r} is outside the frames of {}x{} pixels".format(name, *image_size))
    return msgspec.structs.replace(region, name=name, points=points)


def _number_repeated_names(regions: list[Region]) -> list[Region]:
    totals = Counter((region.type, region.name) for region in regions)
    numbers: Counter[tuple[str, str]] = Counter()
    numbered = []
    for region in regions:
        key = region.type, region.name
        is_shared = region.type == "zone" and region.name.lower() != "zone"
        name = region.name
        while totals[key] > 1 and not is_shared and (region.type, name) in totals:
            numbers[key] += 1
            name = f"{region.name} {numbers[key]}"
        numbered.append(msgspec.structs.replace(region, name=name))
    return numbered
