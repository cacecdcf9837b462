"""CVAT XML exports of jobs, tasks and projects, for images and for video."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import VIDEO_SUFFIXES, get_lowercase_suffix, make_natural_sort_key
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.extents import rotate_upright_box
from mmfish.io.labels.locate import ImageFinder, find_image_directory, index_images_by_stem
from mmfish.io.labels.records import (
    ImageRecord,
    parse_box_corners,
    parse_image_size,
    parse_vertices,
)
from mmfish.io.labels.run_lengths import trace_run_lengths
from mmfish.io.labels.shapes import Shape, add_drawings
from mmfish.io.text import read_xml

_Drawing = tuple[ImageRecord, list[Shape]]
_FRAME_TAGS = ("image", "track")
_VIDEO_FRAME_NAME = re.compile(r"frame_(\d+)")


@dataclass(frozen=True)
class _Task:
    video: str = ""  # the name of its video, if that file is found
    size: tuple[int, int] = (0, 0)
    frame_offset: int = 0  # exported frame number minus the frame's index in the video


def list_subsets(file: Path) -> list[str]:
    """Return the subsets of the images and tracks in `file`; "" stands for none."""
    return sorted({subset for _, subset in _iter_elements(read_xml(file))}) or [""]


def read_records(
    files: Sequence[Path], builder: LabelBuilder, subsets: Container[tuple[Path, str]] | None = None
) -> None:
    """Read the images and tracks of the (file, subset) pairs in `subsets`, by default all."""
    drawings: list[_Drawing] = []
    for file in files:
        root = read_xml(file)
        for label in root.iterfind("meta//labels/label[parent]"):
            if label.findtext("parent"):
                builder.declare_points([label.findtext("name", "")])
        elements = [
            element
            for element, subset in _iter_elements(root)
            if subsets is None or (file, subset) in subsets
        ]
        drawings += _read_drawings(elements, _read_tasks(root, file), file, builder)
    add_drawings(drawings, builder, polygons_may_be_points=False)


def _iter_elements(root: Element) -> Iterator[tuple[Element, str]]:
    """Yield each image and track with its subset."""
    default = root.findtext("meta/task/subset") or root.findtext("meta/job/subset", "")
    return ((child, child.get("subset", default)) for child in root if child.tag in _FRAME_TAGS)


def _read_tasks(root: Element, file: Path) -> dict[str | None, _Task]:
    """Return the tasks by id. The key None is for elements without a known `task_id`."""
    project_tasks = root.findall("meta/project/tasks/task")
    # The export of a single task or job has these fields directly below `meta`.
    elements = project_tasks or root.findall("meta")
    names = [element.findtext(".//source", "") for element in elements]
    videos = [name for name in names if get_lowercase_suffix(name) in VIDEO_SUFFIXES]
    matches = ImageFinder(file.parent).find_images(videos, file.stem)
    tasks: dict[str | None, _Task] = {}
    offsets: Counter[str] = Counter()
    try:
        for element in sorted(elements, key=lambda task: int(task.findtext("id") or 0)):
            video, subset = element.findtext(".//source", ""), element.findtext("subset", "")
            size = (element.findtext(f".//original_size/{side}") for side in ("width", "height"))
            tasks[element.findtext("id")] = _Task(
                video if matches.get(video) else "", parse_image_size(*size), offsets[subset]
            )
            # A project numbers frames consecutively over the tasks of a subset, in order of id.
            step = int(element.findtext("frame_filter", "").partition("step=")[2] or 1)
            start, count = (int(element.findtext(tag) or 0) for tag in ("start_frame", "size"))
            offsets[subset] += start + step * count
    except (OverflowError, ValueError) as error:
        raise MmfishError(f"{file}: the description of a task is invalid: {error}.") from error
    return {None: next(iter(tasks.values())) if len(tasks) == 1 else _Task(), **tasks}


def _read_drawings(
    elements: list[Element], tasks: dict[str | None, _Task], file: Path, builder: LabelBuilder
) -> list[_Drawing]:
    drawings: dict[tuple[str, str], _Drawing] = {}  # by subset and image name

    @cache
    def list_extracted_frames(subset: str) -> dict[str, Path]:
        directories = find_image_directory(file.parent), file.parent / "images"
        return {
            stem: path
            for directory in directories
            for stem, path in index_images_by_stem(directory / subset).items()
        }

    def get_drawing(element: Element, name: str) -> _Drawing:
        """Return the record and the shapes of the image `name`, which first use creates."""
        subset, task = element.get("subset", ""), tasks.get(element.get("task_id"), tasks[None])
        if (subset, name) not in drawings:
            size = parse_image_size(element.get("width"), element.get("height"))
            image = ImageRecord(file, name, size=size if size[0] else task.size)
            number = _VIDEO_FRAME_NAME.fullmatch(name)
            if number and name in list_extracted_frames(subset):
                image.image = list_extracted_frames(subset)[name]
            elif number and task.video:
                image.image, image.video_index = task.video, int(number[1]) - task.frame_offset
                if image.video_index < 0:
                    raise ValueError(f"its frame {int(number[1])} is not in {task.video}")
            elif subset:
                image.image = f"images/{subset}/{name}"
            drawings[subset, name] = image, []
        return drawings[subset, name]

    for element in elements:
        location = f"{file}, {element.tag} {element.get('name') or element.get('id')}"
        if element.tag == "image":
            with builder.skip_invalid_record(location):
                image, shapes = get_drawing(element, element.attrib["name"])
                for child in element:
                    with builder.skip_invalid_record(f"{location}, a shape", image):
                        shapes += _parse_shape(child, child.attrib, {})
            continue
        for child in element:
            with builder.skip_invalid_record(location):
                image, shapes = get_drawing(element, f"frame_{int(child.attrib['frame']):06d}")
                with builder.skip_invalid_record(f"{location}, a shape", image):
                    shapes += _parse_shape(child, element.attrib, {"track": element.get("id")})
    keys = list(drawings)
    if any(element.tag == "track" for element in elements):  # tracks are not in frame order
        keys.sort(key=lambda key: (key[0], make_natural_sort_key(key[1])))
    return [drawings[key] for key in keys]


def _parse_shape(element: Element, owner: dict[str, str], fields: dict[str, Any]) -> list[Shape]:
    """Convert one shape element.

    Args:
        element: A box, polygon, polyline, points, skeleton, mask or tag element.
        owner: The attributes that hold the label and the group: the element's or its track's.
        fields: Values for the FishRecord.
    """
    if element.tag == "tag" or element.get("outside") == "1":
        return []
    label, attributes = owner["label"], element.attrib
    group = None if owner.get("group_id", "0") == "0" else owner["group_id"]
    if element.tag == "skeleton":
        return [
            Shape(
                "point",
                point.attrib["label"],
                _parse_points(point, 1),
                group or id(element),
                _is_occluded(point),
                fields | {"category": label},
            )
            for point in element.iterfind("points")
            if point.get("outside") != "1"
        ]
    if element.tag == "mask":
        left, top, width, height = (
            int(attributes[key]) for key in ("left", "top", "width", "height")
        )
        # CVAT's runs are row-major, and COCO's are column-major.
        parts = trace_run_lengths(list(map(int, attributes["rle"].split(","))), width, height)
        parts = [part[:, ::-1] + np.array([left, top]) for part in parts]
        return [
            Shape("polygon", label, part, group or id(element), False, fields) for part in parts
        ]
    kind: Any
    if element.tag == "box":
        box = parse_box_corners(*(attributes[key] for key in ("xtl", "ytl", "xbr", "ybr")))
        degrees = float(attributes.get("rotation", 0))
        kind, points = "corners" if degrees else "box", rotate_upright_box(box, degrees)
    elif element.tag == "polygon":
        kind, points = "polygon", _parse_points(element, 3)
    elif element.tag in ("points", "polyline"):
        points = _parse_points(element, 1)
        kind = "point" if len(points) == 1 else "chain"
    else:
        raise ValueError(f"{element.tag} shapes are not supported")
    if fields and (group or kind == "point"):
        # Each keypoint of a fish is a separate track, so the group identifies the fish.
        fields = {"track": f"group {group}"} if group else {}
    return [Shape(kind, label, points, group, _is_occluded(element), fields)]


def _parse_points(element: Element, min_count: int) -> np.ndarray:
    return parse_vertices(element.attrib["points"].replace(";", ",").split(","), min_count)


def _is_occluded(element: Element) -> bool:
    return element.get("occluded") == "1"
