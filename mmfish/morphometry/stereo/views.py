"""The frames of one camera of a rig, with their fish from labels or from a model."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.points import compute_spans
from mmfish.inference.video_search import KEYFRAME_COUNT, KEYFRAME_INTERVAL, VideoSearch
from mmfish.io.files import VIDEO_SUFFIXES, get_file_version
from mmfish.io.frame_source import FrameSource
from mmfish.io.labels import read_labels
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.io.media.frames import read_frames
from mmfish.io.media.images import read_image_size
from mmfish.io.media.listing import MEDIA_SUFFIXES
from mmfish.morphometry.calibration.frame_pairs import crop_view, is_video, list_frames, read_times
from mmfish.morphometry.species import fill_unknown_species
from mmfish.morphometry.stereo.bodies import OUTLINE, ROTATED_BOX, Bodies, get_keypoint_kind
from mmfish.shape import fit_shape_model, infer_skeleton
from mmfish.structures import UNKNOWN_SPECIES, Fish, LabelSet

if TYPE_CHECKING:
    from mmfish.inference.model import Model
    from mmfish.inference.pool import ModelPool


@dataclass
class Detector:
    models: ModelPool[Model]
    min_score: float
    fish_size: float | None


@dataclass
class ViewFrame:
    pixels: np.ndarray | MmfishError  # (H, W, 3), or why they cannot be read
    bodies: Bodies  # in pixels


class View:
    """The input of one camera.

    Args:
        paths: Images, directories of images or one video; or one set of labels or predictions.
        detector: Finds the fish. Without one, the fish are those of the labels, if any.
        species: The name for fish of unknown species.
        half: For side-by-side frames, 0 to use the left half and 1 to use the right half.
        min_score: Omit stored predictions with a lower score.

    Attributes:
        times: The seconds of each frame of a video; None for images.
        has_fish: Whether there are labels or a detector.
        length_kind: What the midlines of most fish are fitted to.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        detector: Detector | None,
        species: str | None,
        half: int | None,
        min_score: float | None,
    ) -> None:
        self._detector, self._half = detector, half
        self.shape, origin = None, paths[0]
        categories: Sequence[str] = [UNKNOWN_SPECIES]
        self.problems: list[str] = []
        labels = None if detector else _read_optional_labels(paths)
        self.length_kind = OUTLINE
        if labels:
            self.frames = [
                replace(frame, fish=frame.fish[~(frame.fish.scores < (min_score or 0))])
                for frame in labels.frames
            ]
            categories, fish = labels.categories, labels.concatenate_fish()
            if not any(fish.outlines):
                self.length_kind = ROTATED_BOX
            self.problems = [
                p for p in labels.problems if getattr(p, "kind", "") != "missing_image"
            ]
            keypoints = fish.keypoints
            if keypoints.size and (compute_spans(keypoints) > 0).any():
                self.shape = fit_shape_model(keypoints, infer_skeleton(labels))
        else:
            self.frames = list_frames(FrameSource(paths))
        if not self.frames:
            raise MmfishError(f"{paths[0]} has no frames.")
        if detector:
            model = detector.models.model
            self.shape, categories, origin = model.shape, model.species, model.directory.path
            self.length_kind = OUTLINE if model.task.value == "masks" else ROTATED_BOX
        if self.shape:
            self.length_kind = get_keypoint_kind(self.shape)
        self.has_fish = bool(labels or detector)
        self.species = fill_unknown_species(categories, species, origin)
        self.files = [*filter(Path.is_file, paths), *dict.fromkeys(f.path for f in self.frames)]
        self.times, self.period = None, 0.0
        if is_video(self.frames):
            self.frames = sorted(self.frames, key=lambda frame: frame.video_index or 0)
            self.times, self.period = read_times(self.frames)
        self._frame_size = self._find_frame_size()
        width, height = self._frame_size
        self.size = width if half is None else width // 2, height
        self._cached_bodies: dict[int, Bodies] = {}

    @property
    def is_continuous(self) -> bool:
        """Whether most frames follow one another in a video."""
        if self.times is None or len(self.times) < 2:
            return False
        return bool(np.median(np.diff(self.times)) < 1.5 * self.period)

    def compute_signature(self) -> str:
        """Return a hash that changes if the files or the labels do."""
        digest = hashlib.sha256()
        for path in self.files:
            digest.update(ascii((path, get_file_version(path))).encode())
        for fish in (frame.fish for frame in self.frames if len(frame.fish)):
            for array in (fish.keypoints, fish.boxes, fish.rotated_boxes, fish.categories):
                digest.update(array.tobytes())
        return digest.hexdigest()

    def detect_first_frames(self, count: int) -> list[Bodies]:
        """Return the fish of the first `count` frames, which `iter_frames` then reuses."""
        indices = range(len(self._cached_bodies), min(count, len(self.frames)))
        for index, frame in zip(indices, self.iter_frames(indices), strict=True):
            self._cached_bodies[index] = frame.bodies
        return list(self._cached_bodies.values())

    def iter_frames(self, indices: Sequence[int]) -> Iterator[ViewFrame]:
        """Decode the frames at `indices`, and find their fish."""
        if not self._detector:
            items = zip(indices, self._read_pixels(indices), strict=True)
            return (self._read_labeled_frame(*item) for item in items)
        return self._detector.models.run_tasks(self._plan_searches(self._detector, indices))

    def _plan_searches(
        self, detector: Detector, indices: Sequence[int]
    ) -> Iterator[Callable[[], ViewFrame]]:
        search = VideoSearch(detector.models.model, detector.min_score, detector.fish_size)
        # `VideoSearch` would decode the keyframes before `indices` itself, but not crop them.
        first = indices[0] if indices and self.times is not None else 0
        earlier = range(0, first, KEYFRAME_INTERVAL)[-KEYFRAME_COUNT - 1 :]
        all_indices = [*earlier, *indices]
        for index, pixels in zip(all_indices, self._read_pixels(all_indices), strict=True):
            detect: Callable[[], Fish] = partial(Fish.create_empty, 0)
            if isinstance(pixels, np.ndarray):
                number = None if self.times is None else self.frames[index].video_index
                frame = DecodedFrame(self.frames[index].path, 0, index, pixels, self.size, number)
                detect = search.plan_search(frame)
            if index >= first:
                yield partial(self._detect_frame, index, pixels, detect)

    def _detect_frame(
        self, index: int, pixels: np.ndarray | MmfishError, detect: Callable[[], Fish]
    ) -> ViewFrame:
        if index in self._cached_bodies:
            return ViewFrame(pixels, self._cached_bodies[index])
        return ViewFrame(pixels, Bodies.from_fish(detect(), self.shape, self.species, self.size))

    def _read_labeled_frame(self, index: int, pixels: np.ndarray | MmfishError) -> ViewFrame:
        def select_fish() -> Fish:
            if isinstance(pixels, SizeError):
                return Fish.create_empty(0)
            fish, width = self.frames[index].fish, self.size[0]
            if self._half is None:
                return fish
            return _select_half(fish, self._half * (self._frame_size[0] - width), width)

        return self._detect_frame(index, pixels, select_fish)

    def _read_pixels(self, indices: Sequence[int]) -> Iterator[np.ndarray | MmfishError]:
        frames, (width, height) = [self.frames[index] for index in indices], self._frame_size
        for frame, pixels in zip(frames, read_frames(frames), strict=True):
            size = (
                (frame.width, frame.height)
                if isinstance(pixels, MmfishError)
                else pixels.shape[1::-1]
            )
            if size[0] and size != self._frame_size:
                yield SizeError(
                    f"{frame.path} is not {width}x{height} like its camera's other images."
                )
            elif isinstance(pixels, MmfishError) or self._half is None:
                yield pixels
            else:
                yield crop_view(pixels, self._half)

    def _find_frame_size(self) -> tuple[int, int]:
        errors = []
        for frame in self.frames:
            if frame.width:
                return frame.width, frame.height
            try:
                if frame.path.suffix.lower() in VIDEO_SUFFIXES:
                    from mmfish.io.media.video import read_video_geometry

                    return read_video_geometry(frame.path).size
                return read_image_size(frame.path)
            except MmfishError as error:
                errors.append(error)
        raise errors[0]


class SizeError(MmfishError):
    """A frame has another size than its camera, so not even its labels can be used."""


def _read_optional_labels(paths: Sequence[Path]) -> LabelSet | None:
    """Return None if `paths` are only images and videos."""
    if len(paths) == 1 and paths[0].is_dir():
        with suppress(MmfishError):
            labels = read_labels(paths[0], require_images=False)
            return labels if len(labels.concatenate_fish()) else None
    others = [p for p in paths if not p.is_dir() and p.suffix.lower() not in MEDIA_SUFFIXES]
    if others and len(paths) > 1:
        raise MmfishError(f"{others[0]}: pass one set of labels per camera, and no other input.")
    return (
        read_labels(others[0], require_images=False, include_predictions=True) if others else None
    )


def _select_half(fish: Fish, left: int, width: int) -> Fish:
    """Return the fish whose center is in a range of columns, relative to its first column."""
    shift = np.array([left, 0])
    outlines = [outline and [polygon - shift for polygon in outline] for outline in fish.outlines]
    shifted = replace(
        fish,
        keypoints=fish.keypoints - shift,
        boxes=fish.boxes - np.tile(shift, 2),
        rotated_boxes=fish.rotated_boxes - np.r_[shift, 0, 0, 0],
        outlines=Fish.create(fish.keypoints, outlines=outlines).outlines,
    )
    parts = shifted.keypoints[..., 0], shifted.boxes[:, ::2], shifted.rotated_boxes[:, :1]
    centers = np.ma.masked_invalid(np.hstack(parts)).mean(axis=1).filled(np.nan)
    return shifted[(centers >= 0) & (centers < width)]
