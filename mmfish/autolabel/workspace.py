"""The output directory of `label`, which stores each finished frame until the run completes."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmfish.autolabel.clips import FramePosition
from mmfish.autolabel.features import BodyFeatures
from mmfish.io.atomic import write_atomically
from mmfish.io.jobs import match_job
from mmfish.io.labels.coco import to_document
from mmfish.io.media.images import write_image
from mmfish.io.text import read_json
from mmfish.serialization import encode_json
from mmfish.structures import Fish, Frame, LabelSet

FORMAT_VERSION = 1
LABELS_FILE, IMAGES_DIRECTORY, WORK_DIRECTORY = "labels.json", "images", ".labelling"
# The stored key of each field of BodyFeatures, in field order.
_FEATURE_KEYS = ("taper", "travel", "shapes", "looks", "covered", "notched", "cut", "touched")


class FrameResult(NamedTuple):
    """The fish of one frame, before they are scored against the other frames."""

    route: str
    size: tuple[int, int]
    fish: Fish
    features: BodyFeatures | None  # None for a keypoint model, whose fish are not rescored


class Workspace:
    """A directory that the caller holds with `guard_directory`.

    Args:
        directory: The output directory.
        job: The inputs and settings. An unfinished run is resumed only if they are equal.
        overwrite: Discard an unfinished run of another job, instead of raising MmfishError.
    """

    def __init__(self, directory: Path, job: dict[str, Any], overwrite: bool = False) -> None:
        self.directory, self.work_directory = directory, directory / WORK_DIRECTORY
        self.images_directory = directory / IMAGES_DIRECTORY
        self._job = {"format_version": FORMAT_VERSION, **job}
        self.positions: list[FramePosition] | None = None  # set once a run has begun
        if any(self.work_directory.glob("*.npz")):
            stored = read_json(self.work_directory / "job.json")
            if match_job(stored["job"], self._job, directory, overwrite=overwrite):
                self.positions = [(clip, index) for clip, index in stored["places"]]

    def begin_run(self, positions: list[FramePosition]) -> None:
        """Discard any other run, and store the job with its selected frames."""
        shutil.rmtree(self.work_directory, ignore_errors=True)
        self.positions = positions
        _write_json(self.work_directory / "job.json", {"job": self._job, "places": positions})

    def has_result(self, position: FramePosition) -> bool:
        return self.positions is not None and self._get_result_path(position).exists()

    def save_image(self, name: str, frame: Frame, pixels: np.ndarray) -> None:
        """Copy a still image unchanged, or encode the pixels of a video frame."""
        if frame.video_index is not None:
            write_image(self.images_directory / name, pixels)
            return
        with write_atomically(self.images_directory / name) as scratch_path:
            shutil.copyfile(frame.path, scratch_path)

    def save_result(self, position: FramePosition, result: FrameResult) -> None:
        route, size, fish, features = result
        arrays = {**vars(fish), "route": route, "size": size}
        if features:
            arrays.update(zip(_FEATURE_KEYS, vars(features).values(), strict=True))
        polygons = [outline[0] if outline else np.empty((0, 2)) for outline in fish.outlines]
        arrays["outlines"] = np.concatenate([np.empty((0, 2)), *polygons])
        arrays["outline_ends"] = np.cumsum([len(polygon) for polygon in polygons], dtype=int)
        with write_atomically(self._get_result_path(position)) as scratch_path:
            np.savez(scratch_path, **arrays)

    def load_result(self, position: FramePosition) -> FrameResult:
        with np.load(self._get_result_path(position)) as stored:
            arrays = dict(stored)
        polygons = np.split(arrays["outlines"], arrays["outline_ends"])[:-1]
        arrays["outlines"] = [[polygon] if len(polygon) else None for polygon in polygons]
        names = arrays.keys() & {field.name for field in fields(Fish)}
        fish = Fish.create(**{name: arrays[name] for name in names})
        has_features = _FEATURE_KEYS[0] in arrays
        features = BodyFeatures(*(arrays[key] for key in _FEATURE_KEYS)) if has_features else None
        return FrameResult(str(arrays["route"]), tuple(arrays["size"].tolist()), fish, features)

    def write_labels(self, path: Path, labels: LabelSet, metadata: dict[str, Any]) -> None:
        """Write a COCO file in the output directory or in its work directory."""
        prefix = "" if path.parent == self.directory else "../"
        names = [
            prefix + frame.path.relative_to(self.directory).as_posix() for frame in labels.frames
        ]
        info = {
            "description": "Model-labelled by mmfish label.",
            "mmfish_label": {"format_version": FORMAT_VERSION, **metadata},
        }
        _write_json(path, {**to_document(labels, names), "info": info})

    def finish_run(self, labels: LabelSet, metadata: dict[str, Any]) -> None:
        self.write_labels(self.directory / LABELS_FILE, labels, metadata)
        shutil.rmtree(self.work_directory)

    def discard_run(self, image_paths: Iterable[Path]) -> None:
        """Delete the run's own files, so that a run with other settings can use the directory."""
        shutil.rmtree(self.work_directory)
        if (self.directory / LABELS_FILE).exists():
            return  # the labels of an earlier run may refer to the same images
        for path in image_paths:
            path.unlink()
            with suppress(OSError):  # not empty
                for parent in path.relative_to(self.directory).parents[:-1]:
                    (self.directory / parent).rmdir()

    def _get_result_path(self, position: FramePosition) -> Path:
        return self.work_directory / f"{position[0]}-{position[1]}.npz"


def _write_json(path: Path, document: dict[str, Any]) -> None:
    with write_atomically(path) as scratch_path:
        scratch_path.write_bytes(encode_json(document))
