"""YOLO text files: keypoints, rotated boxes, polygons and boxes in normalized coordinates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import make_natural_sort_key
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.locate import MISSING_IMAGE, SameStemImageFinder
from mmfish.io.labels.records import (
    MAX_KEYPOINTS,
    FishRecord,
    ImageRecord,
    append_visibility,
    parse_box_corners,
    parse_vertices,
)
from mmfish.io.labels.yolo_layout import CONFIG_SUFFIXES, find_config_above
from mmfish.io.media.images import read_image_size
from mmfish.io.tables import parse_number_line
from mmfish.io.text import read_text, read_yaml
from mmfish.structures import VISIBLE, Skeleton

_CLASS_LIST_NAMES = ("classes.txt", "obj.names", "_darknet.labels")
_MAX_CLASS_INDEX = 10_000  # a larger first number is taken for a damaged row
# A point may lie up to one image size outside the image. Larger values are taken for pixels.
_MIN_COORDINATE, _MAX_COORDINATE = -1.0, 2.0
# Thresholds that recognize keypoint rows without a `kpt_shape`; chosen empirically.
_MIN_EQUAL_LENGTH_FRACTION = 0.8
_MIN_VALID_FLAG_FRACTION = 0.95
_MIN_INSIDE_BOX_FRACTION = 0.98
_MIN_KEYPOINT_EXTENT = 0.7  # over the longer side of the box
_BOX_HALF_EXTENT = 0.55  # half of the box and a margin, over its size


@dataclass(frozen=True)
class _RowLayout:
    species: dict[int, str]
    keypoint_names: tuple[str, ...]
    keypoint_dims: int  # 2 for x and y, 3 with a visibility flag
    has_rotated_boxes: bool
    has_scored_tracks: bool  # a box, a score and a track id, which would also fit a triangle


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Read label files. The first file may be the data.yaml that listed the others."""
    config_file: Path | None = files[0]
    if files[0].suffix.lower() in CONFIG_SUFFIXES:
        files = files[1:]
    else:
        config_file = find_config_above(files[0])
    config = read_yaml(config_file) if config_file else {}
    images: list[tuple[ImageRecord, dict[int, np.ndarray]]] = []
    image_finder = SameStemImageFinder()
    for file in sorted(files, key=make_natural_sort_key):
        with builder.skip_invalid_record(file):
            if (path := image_finder.find_image(file)) is None:
                builder.report_problem(file, MISSING_IMAGE, "missing_image", file)
            elif not file.exists():
                builder.report_unlabeled(path, "it has no label file", path)
            else:
                image = ImageRecord(file, path, size=read_image_size(path))
                images.append((image, _read_rows(image, builder)))
    all_rows = [row for _, rows in images for row in rows.values()]
    try:
        species = _read_species(config, files[0].parent)
        keypoint_names, keypoint_dims = _read_keypoint_layout(config, all_rows)
    except ValueError as error:
        raise MmfishError(f"{config_file or builder.source}: {error}.") from error
    builder.declare_points(keypoint_names)
    builder.categories |= {species[index]: index + 1 for index in sorted(species)}
    if config_file and config.get("flip_idx") and keypoint_names:
        builder.declare_flip_indices(keypoint_names, config["flip_idx"], config_file)
    quadrilateral_count = sum(len(row) in (9, 10) for row in all_rows)  # 10 with a track id
    layout = _RowLayout(
        species or _generate_species_names(all_rows),
        keypoint_names,
        keypoint_dims,
        has_rotated_boxes=2 * quadrilateral_count > len(all_rows),
        has_scored_tracks=all(len(row) == 7 and row[-1].is_integer() for row in all_rows),
    )
    for image, rows in images:
        for line_number, row in rows.items():
            location = f"{image.label_file}, line {line_number}"
            with builder.skip_invalid_record(location, image):
                fish, warning = _parse_row(row, image.size, layout)
                image.fish.append(fish)
                if warning:
                    builder.report_problem(location, warning, path=image.label_file)
        builder.images.append(image)


def _read_rows(image: ImageRecord, builder: LabelBuilder) -> dict[int, np.ndarray]:
    """Return the numbers of each line of the image's label file, by line number."""
    rows = {}
    for line_number, line in enumerate(read_text(image.label_file).splitlines(), 1):
        with builder.skip_invalid_record(f"{image.label_file}, line {line_number}", image):
            if not line.lstrip().startswith("#") and (row := parse_number_line(line)):
                rows[line_number] = np.array(row)
    return rows


def _read_species(config: dict[str, Any], label_directory: Path) -> dict[int, str]:
    names = config.get("names") or []
    directories = label_directory, label_directory.parent
    class_lists = (directory / name for directory in directories for name in _CLASS_LIST_NAMES)
    if not names and (file := next(filter(Path.is_file, class_lists), None)):
        names = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    if isinstance(names, dict):
        indices = [int(str(index)) for index in names]
        return dict(zip(indices, _parse_names(list(names.values()), "names"), strict=True))
    return dict(enumerate(_parse_names(names, "names")))


def _generate_species_names(rows: list[np.ndarray]) -> dict[int, str]:
    indices = {int(row[0]) for row in rows if 0 <= row[0] < _MAX_CLASS_INDEX}
    return {index: f"class {index}" if index else "fish" for index in indices}


def _parse_names(names: object, key: str) -> tuple[str, ...]:
    if not isinstance(names, list) or any(isinstance(name, list | dict) for name in names):
        raise ValueError(f"{key} must be a list of names")
    return tuple(map(str, names))


def _read_keypoint_layout(
    config: dict[str, Any], rows: list[np.ndarray]
) -> tuple[tuple[str, ...], int]:
    """Return the keypoint names and the number of values for each keypoint."""
    match config.get("kpt_shape") or _infer_keypoint_shape(rows, has_config=bool(config)):
        case [int(count), int(dims)] if 0 <= count <= MAX_KEYPOINTS and dims in (2, 3):
            names = config.get("kpt_names")
        case shape:
            raise ValueError(f"kpt_shape must be the number of points, then 2 or 3, not {shape}")
    if not names or not count:
        return Skeleton.create_unnamed(count).names, dims
    if isinstance(names, dict):  # by class
        names = names[min(names, key=str)]
    names = _parse_names(names, "kpt_names")
    if not len(set(names)) == len(names) == count:
        raise ValueError(f"kpt_names must give {count} different names, as kpt_shape says")
    return names, dims


def _infer_keypoint_shape(rows: list[np.ndarray], has_config: bool) -> tuple[int, int]:
    """Keypoint rows have one length, and visibility flags or points inside their boxes."""
    length, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if length <= 5 or count < _MIN_EQUAL_LENGTH_FRACTION * len(rows):
        return 0, 3
    table = np.array([row for row in rows if len(row) == length])
    flags = table[:, 7::3]  # a track id may follow the last one
    if (
        flags.size
        and (length - 5) % 3 < 2
        and np.isin(flags, (0, 1, 2)).mean() > _MIN_VALID_FLAG_FRACTION
    ):
        return (length - 5) // 3, 3
    if length % 2 and not has_config:
        centers, sizes = table[:, None, 1:3], table[:, None, 3:5]
        points = table[:, 5:].reshape(len(table), -1, 2)
        is_inside = (abs(points - centers) <= _BOX_HALF_EXTENT * sizes) | (points == 0)
        # Read as a box, the first two vertices of a polygon are far larger than the polygon.
        if (
            (centers - sizes / 2 > -0.01).all()
            and is_inside.mean() > _MIN_INSIDE_BOX_FRACTION
            and np.median(np.ptp(points, axis=1).max(axis=1) / sizes.max(axis=(1, 2)))
            > _MIN_KEYPOINT_EXTENT
        ):
            return (length - 5) // 2, 2
    return 0, 3


def _parse_row(
    row: np.ndarray, size: tuple[int, int], layout: _RowLayout
) -> tuple[FishRecord, str | None]:
    """Return the fish of one row, and a warning if only its box is usable."""
    if (species := layout.species.get(row.item(0))) is None:
        raise ValueError(f"its class {row[0]:g} is not among the names")
    if len(row) < 5:
        raise ValueError(f"it has only {len(row)} numbers")
    fish, values, names = FishRecord(species), row[1:], layout.keypoint_names
    x, y, width, height = box = values[:4].tolist()
    if not _MIN_COORDINATE <= min(box) <= max(box) <= _MAX_COORDINATE:
        raise ValueError("its coordinates are not fractions of the image size, from 0 to 1")
    expected_count = 4 + len(names) * layout.keypoint_dims
    # CVAT appends the track id. Ultralytics appends the score, and then the track id.
    if layout.has_scored_tracks and not names:
        fish.score, fish.track, values = values[4], int(values[5]), values[:4]
    elif len(values) == expected_count + 1 if names else len(values) % 2 == 1:
        if values[-1].is_integer():
            fish.track, values = int(values[-1]), values[:-1]
        elif 0 < values[-1] < 1 and len(values) in (5, expected_count + 1):
            fish.score, values = values[-1], values[:-1]
    if not names and len(values) > 4:
        polygon = parse_vertices(values) * size
        if layout.has_rotated_boxes and len(polygon) == 4:
            fish.corners = polygon
        else:
            fish.outline = [polygon]
        return fish, None
    x, y, x_radius, y_radius = x * size[0], y * size[1], width * size[0] / 2, height * size[1] / 2
    fish.box = parse_box_corners(x - x_radius, y - y_radius, x + x_radius, y + y_radius)
    if len(values) not in (4, expected_count):
        return fish, f"keypoints left out, it has {len(row)} numbers and not {expected_count + 1}"
    if len(values) > 4:
        points = values[4:].reshape(-1, layout.keypoint_dims)
        if layout.keypoint_dims == 2:  # without flags, an unlabeled keypoint is (-1, -1)
            points = append_visibility(points, VISIBLE * (points != -1).any(axis=1))
        fish.points, fish.point_names = points * (*size, 1), names
    return fish, None
