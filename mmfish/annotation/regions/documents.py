"""The files that the regions page edits: one regions file, or a Labelme file of rulers per photo.

An edit replaces a slice of a file's shapes. Whatever else a Labelme file holds is kept.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.labels.rulers import compute_ruler_scale, is_ruler_label
from mmfish.io.regions import Region, encode_regions, parse_regions
from mmfish.io.text import read_json
from mmfish.serialization import encode_json

ImageSize = tuple[int, int]


class Ruler(msgspec.Struct):
    name: str  # with its length, as in "ruler 100 mm"
    points: list[tuple[float, float]]
    type: str = "ruler"


class RegionsFile:
    """A list of regions or a Labelme file, as `track --regions` reads it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_shapes(self, image_size: ImageSize = (0, 0)) -> list[Region]:
        return parse_regions(self._read_document(), self.path, image_size)

    def encode_edit(self, target: slice, shapes: list[Any], image_size: ImageSize) -> bytes | None:
        """Return the content of the file with `shapes` in place of the slice `target`."""
        regions, document = parse_regions(shapes, "Not saved", image_size), self._read_document()
        if isinstance(document, dict):
            document["shapes"][target] = map(_convert_region, regions)
            parse_regions(document, self.path)
            return encode_json(document, indent=True)
        document[target] = regions
        return encode_regions(parse_regions(document, self.path))

    def _read_document(self) -> Any:
        return read_json(self.path) if self.path.exists() else []


class RulersFile:
    """The Labelme file of `image`, as `measure --scales` reads it."""

    def __init__(self, path: Path, image: Path) -> None:
        self.path, self._image = path, image

    def read_shapes(self) -> list[Ruler]:
        records = filter(_is_ruler, self._read_document()["shapes"])
        try:
            named_records = [{**record, "name": record["label"].strip()} for record in records]
            return msgspec.convert(named_records, list[Ruler], strict=False)
        except msgspec.ValidationError as error:
            raise MmfishError(f"{self.path} has an invalid ruler: {error}.") from error

    def encode_edit(self, target: slice, shapes: list[Any], image_size: ImageSize) -> bytes | None:
        """As for `RegionsFile`, but None without shapes: Labelme means "no fish" by such a file."""
        try:
            rulers = msgspec.convert(shapes, list[Ruler])
            for ruler in rulers:
                compute_scale([ruler])
        except (ValueError, msgspec.ValidationError) as error:
            raise MmfishError(f"Not saved: {error}.") from error
        document = self._read_document()
        records = list(filter(_is_ruler, document["shapes"]))
        records[target] = (_build_record(ruler.name, ruler.points, "line") for ruler in rulers)
        records += (record for record in document["shapes"] if not _is_ruler(record))
        if not records:
            return None
        image_path = Path(os.path.relpath(self._image, self.path.parent)).as_posix()
        defaults = {"version": "5.4.1", "imagePath": image_path, "imageData": None}
        size = {"imageWidth": image_size[0], "imageHeight": image_size[1]}
        return encode_json(
            {**defaults, **size, "flags": {}, **document, "shapes": records}, indent=True
        )

    def _read_document(self) -> dict[str, Any]:
        document = read_json(self.path) if self.path.exists() else {"shapes": []}
        if not (isinstance(document, dict) and isinstance(document.get("shapes"), list)):
            raise MmfishError(f"{self.path} is not a Labelme file.")
        return document


def list_rulers_files(directory: Path, images: Sequence[Path], root: Path) -> list[RulersFile]:
    """Mirror the paths of `images` below `root`. Images that share a stem keep their suffixes."""
    stems = [image.relative_to(root).with_suffix("") for image in images]
    counts = Counter(stems)
    return [
        RulersFile(directory / f"{stem}{image.suffix if counts[stem] > 1 else ''}.json", image)
        for stem, image in zip(stems, images, strict=True)
    ]


def compute_scale(rulers: Sequence[Ruler]) -> float:
    """Return mm per pixel, or raise ValueError."""
    return compute_ruler_scale([(ruler.name, np.array(ruler.points)) for ruler in rulers])


def _is_ruler(record: Any) -> bool:
    is_line = isinstance(record, dict) and record.get("shape_type") in ("line", "linestrip")
    return (
        is_line and isinstance(record.get("label"), str) and is_ruler_label(record["label"].strip())
    )


def _convert_region(region: Region) -> dict[str, Any]:
    settings = {"count": region.count, "width_mm": region.width_mm}
    description = "; ".join(f"{name}={value}" for name, value in settings.items() if value)
    shape_type = "linestrip" if region.type == "line" else "polygon"
    return _build_record(f"{region.type}: {region.name}", region.points, shape_type, description)


def _build_record(
    label: str, points: Any, shape_type: str, description: str = ""
) -> dict[str, Any]:
    record = {"label": label, "points": points, "shape_type": shape_type}
    return record | {"group_id": None, "description": description, "flags": {}}
