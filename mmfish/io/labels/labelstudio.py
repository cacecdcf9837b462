"""Label Studio's JSON export: a list of tasks, with coordinates in percent of the image size.

sleap-io's reader needs a `meta.video` entry that only its own files have, and drops boxes and
polygons. The results are therefore read as shapes, which covers both kinds of file.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.labels.locate import ImageFinder
from mmfish.io.labels.records import ImageRecord, parse_image_size, parse_vertices, to_float
from mmfish.io.labels.shapes import Shape, add_drawings
from mmfish.io.media.images import IMAGE_SUFFIXES
from mmfish.io.sleap_files import PIXEL_CENTER
from mmfish.io.text import read_json
from mmfish.serialization import encode_json
from mmfish.structures import Frame, LabelSet

_SLEAP_GROUP_LABEL = "instance_class"  # of the dummy rectangle that sleap-io adds to each instance
_LOCAL_FILE_PREFIX = re.compile(r"^.*/data/local-files/?\?d=")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # added to each uploaded file


class _Result(msgspec.Struct):
    type: str
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: float = 0
    original_height: float = 0
    parent_id: str | int | None = msgspec.field(default=None, name="parentID")
    from_id: str | int | None = None
    to_id: str | int | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result]
    was_cancelled: bool = False


class _Video(msgspec.Struct):
    filename: str | list[str]
    frame_idx: int


class _Metadata(msgspec.Struct):
    video: _Video | None = None  # written by sleap-io and by mmfish
    keypoints: list[str] = []  # written by mmfish


class _Task(msgspec.Struct):
    data: dict[str, Any]
    meta: _Metadata | None = None
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []  # the name before version 1.0


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add the keypoints, rectangles and polygons of Label Studio exports to `builder`."""
    drawings = []
    for file in files:
        tasks = read_json(file)
        file_drawings = []
        for number, content in enumerate(tasks if isinstance(tasks, list) else [tasks], 1):
            where = f"{file}, task {number}"
            with builder.skip_invalid_record(where):
                task = msgspec.convert(content, _Task, strict=False)
                annotations = [
                    a for a in task.annotations + task.completions if not a.was_cancelled
                ]
                if not annotations:
                    builder.report_unlabeled(where, "it has no submitted annotation", file)
                    continue
                if len(annotations) > 1:
                    cause = f"only the last of its {len(annotations)} annotations is read"
                    builder.report_problem(where, cause, path=file)
                builder.declare_points(task.meta.keypoints if task.meta else ())
                image = _read_image_record(task, file)
                shapes = _read_shapes(annotations[-1].result, image, where, builder)
                file_drawings.append((image, shapes))
        _remove_upload_prefixes([image for image, _ in file_drawings], file)
        drawings += file_drawings
    add_drawings(drawings, builder, polygons_may_be_points=False)


def _read_image_record(task: _Task, file: Path) -> ImageRecord:
    if task.meta and (video := task.meta.video):
        if isinstance(video.filename, list):
            return ImageRecord(file, video.filename[video.frame_idx])
        is_still = Path(video.filename).suffix.lower() in IMAGE_SUFFIXES
        return ImageRecord(file, video.filename, video_index=None if is_still else video.frame_idx)
    for value in task.data.values():  # users choose the key
        if isinstance(value, str):
            name = unquote(_LOCAL_FILE_PREFIX.sub("", value).partition("?")[0])
            if Path(name).suffix.lower() in IMAGE_SUFFIXES:
                return ImageRecord(file, name)
    raise ValueError("its data names no image")


def _remove_upload_prefixes(images: list[ImageRecord], file: Path) -> None:
    """Use the original name of each uploaded image that is not found under its stored name."""
    uploads = [image for image in images if _UPLOAD_PREFIX.search(str(image.image))]
    matches = ImageFinder(file.parent).find_images(
        [str(image.image) for image in uploads], file.stem
    )
    for image in uploads:
        if not matches[str(image.image)]:
            image.image = _UPLOAD_PREFIX.sub("", str(image.image))


def _read_shapes(
    results: list[_Result], image: ImageRecord, where: str, builder: LabelBuilder
) -> list[Shape]:
    groups = _find_groups(results)
    # With a <Labels> tag, the label is in a separate result that has the id of the region.
    labels = {result.id: label for result in results if (label := _get_label(result))}
    is_from_sleap = _SLEAP_GROUP_LABEL in labels.values()
    shapes: list[Shape] = []
    for result in results:
        label = _get_label(result) or labels.get(result.id, "")
        if result.type in ("relation", "labels") or label == _SLEAP_GROUP_LABEL:
            continue
        if not result.original_width:  # a choice or a text that describes the whole image
            continue
        with builder.skip_invalid_record(f"{where}, region {result.id}", image):
            size = parse_image_size(result.original_width, result.original_height)
            shape = _read_shape(result, label, np.array(size) / 100)
            shape.group = groups.get(result.id)
            if is_from_sleap:  # its size is 100x100 if the video could not be opened
                shape.points += PIXEL_CENTER
            else:
                image.size = size
            shapes.append(shape)
    return shapes


def _find_groups(results: list[_Result]) -> dict[object, object]:
    """Map region ids to one id per fish. Relations and parent links connect its regions."""
    links = [(r.from_id, r.to_id) if r.type == "relation" else (r.id, r.parent_id) for r in results]
    members: dict[object, set[object]] = {}
    for first, second in links:
        if first is not None and second is not None:
            merged = members.get(first, {first}) | members.get(second, {second})
            members |= dict.fromkeys(merged, merged)
    return {id_: min(map(str, group)) for id_, group in members.items()}


def _get_label(result: _Result) -> str:
    names = result.value.get(result.type) if result.type.endswith("labels") else None
    return str(names[0]).strip() if isinstance(names, list) and names else ""


def _read_shape(result: _Result, label: str, pixels_per_percent: np.ndarray) -> Shape:
    value, kind = result.value, result.type.removesuffix("labels")
    if kind == "polygon":
        return Shape("polygon", label, parse_vertices(value["points"]) * pixels_per_percent)
    if kind not in ("keypoint", "rectangle"):
        raise ValueError(f"regions of the type {result.type!r} are not read")
    origin = parse_vertices([value["x"], value["y"]], min_count=1) * pixels_per_percent
    if kind == "keypoint":
        if not label:
            raise ValueError("it is a point without a name")
        return Shape("point", label, origin)
    size = parse_vertices([value["width"], value["height"]], min_count=1) * pixels_per_percent
    offsets = size * [[0, 0], [1, 0], [1, 1], [0, 1]]
    if angle := np.radians(to_float(value.get("rotation") or 0)):  # clockwise about the origin
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        return Shape("corners", label, parse_vertices(origin + offsets @ rotation))
    return Shape("box", label, origin + offsets)


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write one list of tasks, in which each keypoint is related to the rectangle of its fish."""
    tasks = [
        {
            "data": {"image": name},
            "meta": {
                "keypoints": labels.skeleton.names,
                "video": {"filename": name, "frame_idx": 0, "shape": None},
            },
            "annotations": [{"result": _build_results(frame, labels)}],
        }
        for frame, name in zip(labels.frames, image_names, strict=True)
    ]
    target.write_bytes(encode_json(tasks))
    return []


def _build_results(frame: Frame, labels: LabelSet) -> list[dict[str, Any]]:
    fish, results = frame.fish, []
    percent_per_pixel = 100 / np.array([frame.width, frame.height])

    def add_region(id_: str, kind: str, label: str, **value: float) -> None:
        results.append(
            {
                "id": id_,
                "type": f"{kind}labels",
                "from_name": kind,
                "to_name": "image",
                "original_width": frame.width,
                "original_height": frame.height,
                "value": {**value, f"{kind}labels": [label]},
            }
        )

    for row, corners in enumerate(
        compute_upright_boxes(fish).reshape(-1, 2, 2) * percent_per_pixel
    ):
        (x, y), (width, height) = corners[0].tolist(), (corners[1] - corners[0]).tolist()
        species, fish_id = labels.categories[fish.categories[row]], f"fish{row:05d}"
        add_region(fish_id, "rectangle", species, x=x, y=y, width=width, height=height, rotation=0)
        for index in np.flatnonzero(fish.labeled[row]):
            x, y = (fish.keypoints[row, index] * percent_per_pixel).tolist()
            point_id = f"{fish_id}_{index}"
            add_region(point_id, "keypoint", labels.skeleton.names[index], x=x, y=y, width=0.5)
            results.append(
                {"type": "relation", "from_id": point_id, "to_id": fish_id, "direction": "right"}
            )
    return results
