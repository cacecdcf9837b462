"""The frames to measure, each with its fish: from a model, or from masks and labels."""

from __future__ import annotations

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.outlines import compute_outline_area
from mmfish.io.files import find_subdirectory, get_file_version
from mmfish.io.frame_source import FrameSource
from mmfish.io.masks import decode_mask_fish, read_mask_fish
from mmfish.io.media.decoded_frame import DecodedFrame, FrameCursor
from mmfish.io.media.frames import list_image_frames, read_frame
from mmfish.io.media.images import IMAGE_SUFFIXES, read_image_size, read_index_image
from mmfish.io.media.listing import MEDIA_SUFFIXES, list_media_files
from mmfish.io.media.sequences import FrameList
from mmfish.io.results.frame_journal import JournalEntry
from mmfish.morphometry.flags import FlagColumns
from mmfish.morphometry.species import fill_unknown_species
from mmfish.shape import ShapeModel
from mmfish.structures import UNKNOWN_SPECIES, Fish, Frame, LabelSet, Problem

if TYPE_CHECKING:
    from mmfish.inference.backends.graph import Runtime
    from mmfish.inference.model import Model

logger = logging.getLogger(__name__)


@dataclass
class FrameInput:
    """A frame's position and fish, and what else measuring it needs."""

    entry: JournalEntry
    species: Sequence[str]  # the name of each category
    read_pixels: Callable[[], np.ndarray]  # masks need their photo only for a scale or a drawing
    mm_per_px: float | None = None  # from its label
    are_instances: bool = False  # each outline was labeled as one fish
    flags: FlagColumns = field(default_factory=dict)  # those that only the predictor can set


class MediaInputs(ABC):
    """Images, videos and label files, whose fish are predicted.

    Attributes:
        frames: The records of the label files among the inputs.
        media_files: The other inputs.
        species_sets: The class names of each source of fish.
    """

    shape: ShapeModel | None = None
    min_score: float | None
    species_sets: list[list[str]]

    def __init__(self, paths: Sequence[Path]) -> None:
        self._source = FrameSource(paths)
        self.frames: list[Frame] = []
        self.media_files: list[Path] = []
        for path in self._source.files:
            if path.suffix.lower() in MEDIA_SUFFIXES:
                self.media_files.append(path)
                continue
            with suppress(MmfishError):  # `iter_frames` reports it
                self.frames += cast(FrameList, self._source.open_file(path)).frames
        self.files = [*self._source.files, *(frame.path for frame in self.frames)]

    @abstractmethod
    def compute_signature(self) -> object:
        """Return a value that changes if the inputs or the model do."""

    @abstractmethod
    def iter_frames(self, after: FrameCursor | None) -> Iterator[FrameInput | Problem]:
        """Yield the frames that follow the cursor `after`, or all for None."""

    def _create_frame_input(self, frame: DecodedFrame, fish: Fish) -> FrameInput:
        entry = JournalEntry.from_frame(frame, fish)
        return FrameInput(entry, self.species_sets[0], frame.pixels.view, frame.mm_per_px)


class ModelInputs(MediaInputs):
    """The fish that a trained model finds."""

    def __init__(
        self,
        paths: Sequence[Path],
        model: Model | str | Path,
        species: str | None,
        min_score: float | None,
        fish_size: float | None,
        runtime: Runtime,
    ) -> None:
        from mmfish.inference.model import Task
        from mmfish.inference.pool import ModelPool

        super().__init__(paths)
        self._models: ModelPool[Model] = ModelPool(model, runtime)
        model = self._models.model
        if model.task is Task.BOXES:
            raise MmfishError(
                f"{model.directory.path} predicts only boxes, which do not show whether a fish is "
                "bent. Measure with a keypoint or mask model; `predict` gives each box's length."
            )
        self.shape, self._fish_size = model.shape, fish_size
        self.min_score = model.min_score if min_score is None else min_score
        self.species_sets = [fill_unknown_species(model.species, species, model.directory.path)]

    def compute_signature(self) -> object:
        return [self._source.compute_signature(), self._models.model.directory.checksums]

    def iter_frames(self, after: FrameCursor | None) -> Iterator[FrameInput | Problem]:
        from mmfish.inference.batch import predict_frames

        self._models.model.prepare_job(self._source, self._fish_size)
        frames = self._source.iter_frames(after)
        for item in predict_frames(self._models, frames, self.min_score, self._fish_size):
            yield item if isinstance(item, Problem) else self._create_frame_input(*item)


class ZeroShotInputs(MediaInputs):
    """The fish that zero-shot models outline.

    Args:
        load_predictor: Injected, since it imports torch. It is called once the outputs are checked.
        model_names: The detector and the segmenter.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        load_predictor: Callable[[], Callable[[np.ndarray], tuple[Fish, FlagColumns]]],
        model_names: Sequence[str],
        species: str | None,
        min_score: float | None,
    ) -> None:
        super().__init__(paths)
        self._load_predictor, self._model_names = load_predictor, model_names
        self.min_score, self.species_sets = min_score, [[species or UNKNOWN_SPECIES]]

    def compute_signature(self) -> object:
        return [self._source.compute_signature(), *self._model_names]

    def iter_frames(self, after: FrameCursor | None) -> Iterator[FrameInput | Problem]:
        predict = self._load_predictor()
        for item in self._source.iter_frames(after):
            if isinstance(item, Problem):
                yield item
                continue
            fish, flags = predict(item.pixels)
            yield replace(self._create_frame_input(item, fish), are_instances=True, flags=flags)


class MaskInputs:
    """Masks, directories of masks, and labels with masks or outlines; see `MediaInputs`."""

    shape = None

    def __init__(self, paths: Sequence[Path], species: str | None, min_score: float | None) -> None:
        self.min_score = min_score
        self.frames: list[Frame] = []
        self.species_sets: list[list[str]] = []
        self.media_files: list[Path] = []
        self._contexts: list[tuple[list[str], bool]] = []  # of each frame: names, is a mask file
        self._problems: list[Problem] = []
        for path in paths:
            if labels := _read_outline_labels(path):
                frames, categories = labels.frames, labels.categories
                self._problems += cast("list[Problem]", labels.problems)
            else:
                frames = [
                    page for file in list_media_files(path) for page in list_image_frames(file)
                ]
                categories = (UNKNOWN_SPECIES,)
            self.frames += frames
            self.species_sets.append(fill_unknown_species(categories, species, path))
            self._contexts += [(self.species_sets[-1], labels is None)] * len(frames)
        self.files = [frame.path for frame in self.frames]
        self.files += [frame.mask_path for frame in self.frames if frame.mask_path]

    def compute_signature(self) -> object:
        digest = hashlib.sha256()
        for path in dict.fromkeys(self.files):
            digest.update(ascii((str(path), get_file_version(path))).encode())
        for frame in self.frames:
            fish = frame.fish
            digest.update(ascii((frame.video_index, frame.mm_per_px, len(fish))).encode())
            polygons = [polygon for outline in fish.outlines for polygon in outline or ()]
            for array in (fish.categories, fish.scores, fish.crowd, *polygons):
                digest.update(array.tobytes())
        return digest.hexdigest()

    def iter_frames(self, after: FrameCursor | None) -> Iterator[FrameInput | Problem]:
        if after is None:
            yield from self._problems
        for index in range(after[0] + 1 if after else 0, len(self.frames)):
            try:
                yield self._read_frame_input(index)
            except MmfishError as error:
                yield Problem(str(error), "unreadable_image", self.frames[index].path)

    def _read_frame_input(self, index: int) -> FrameInput:
        frame, (species, is_mask_file) = self.frames[index], self._contexts[index]
        if is_mask_file:
            pixels = read_index_image(frame.path, frame.video_index or 0)
            fish, size = decode_mask_fish(pixels, frame.path), (pixels.shape[1], pixels.shape[0])
        else:
            fish, size = read_mask_fish(frame), (frame.width, frame.height)
            if not frame.width and frame.mask_path:
                size = read_image_size(frame.mask_path)
            fish = fish[_has_outline(fish.outlines) & ~fish.crowd]
            if self.min_score is not None:
                fish = fish[~(fish.scores < self.min_score)]  # a label without a score stays
        entry = JournalEntry(frame.path, index + 1, index, frame.seconds, size, fish)
        entry = replace(entry, video_index=frame.video_index, cursor=(index, 0, 0))
        are_instances = len(frame.fish) > 0 and _are_drawn_instances(fish)
        return FrameInput(
            entry, species, partial(read_frame, frame), frame.mm_per_px, are_instances
        )


def _read_outline_labels(path: Path) -> LabelSet | None:
    """Read labels that have masks or outlines. Return None if `path` is only mask files."""
    if path.suffix.lower() in IMAGE_SUFFIXES or path.name.casefold() == "masks":
        return None
    from mmfish.io.labels import read_labels

    try:
        labels = read_labels(path, require_images=False)
    except MmfishError:
        if path.is_dir() and not find_subdirectory(path, "images"):
            return None
        raise
    fish = labels.concatenate_fish()
    has_outline = _has_outline(fish.outlines)
    if not (has_outline.any() or any(frame.mask_path for frame in labels.frames)):
        raise MmfishError(f"{path} has no masks or outlines to measure.")
    if count := np.count_nonzero(~has_outline & ~fish.crowd):
        logger.warning("%s: %d fish have no outline, and are not measured.", path, count)
    return labels


def _are_drawn_instances(fish: Fish) -> bool:
    """Return False for predictions and for converted masks, whose outlines can be merged blobs.

    A prediction has a score. A contour of pixels has only horizontal, vertical and diagonal edges.
    """
    edges = [np.abs(np.diff(polygon, axis=0)) for outline in fish.outlines for polygon in outline]
    dx, dy = np.concatenate([np.empty((0, 2)), *edges]).T
    return bool(np.isnan(fish.scores).all() and (dx * dy * (dx - dy)).any())


def _has_outline(outlines: np.ndarray) -> np.ndarray:
    return np.array([compute_outline_area(parts or []) >= 1 for parts in outlines], bool)
