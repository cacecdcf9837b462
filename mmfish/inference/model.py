"""The interface of every exported model."""

from __future__ import annotations

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.inference.backends.graph import Runtime, SharedGraph
from mmfish.inference.familiarity import AppearanceRange, AppearanceSettings
from mmfish.inference.model_directory import ModelDirectory
from mmfish.inference.predictions import Predictions, SourceImage
from mmfish.inference.workers import Workers, count_usable_cores
from mmfish.shape import ShapeModel
from mmfish.structures import Fish, Problem, Skeleton

if TYPE_CHECKING:
    from mmfish.io.frame_source import FrameSource

logger = logging.getLogger(__name__)

DEFAULT_MIN_SCORE = 0.5  # of a model that was exported without labels to calibrate on
# `optimize_graphs` takes 3 to 6 s. A job of this many frames repays that.
MIN_OPTIMIZED_FRAMES = 4000
MIN_OPTIMIZED_CALLS = 100  # of `predict`, from which a program is taken to be a long loop
SAMPLE_IMAGES, SAMPLE_BYTES = 8, 2**26  # limits of the sample that `optimize_graphs` checks on
MAX_FISH_DIAGONALS = 2  # a longer fish never has even half of its body inside the image
_RGB_CONVERSIONS = {1: cv2.COLOR_GRAY2RGB, 4: cv2.COLOR_RGBA2RGB}  # by channel count


class Task(Enum):
    """What a model predicts."""

    KEYPOINTS = "keypoints"
    MASKS = "masks"
    BOXES = "boxes"


class Model(ABC):
    task: Task = Task.KEYPOINTS
    takes_crops = False  # whether each image is treated as a crop of one fish
    species: tuple[str, ...] = ("fish",)  # indexed by `Fish.categories`
    category_ids: tuple[int, ...] = (1,)  # the COCO ids of `species`
    skeleton = Skeleton()
    shape: ShapeModel | None = None
    # The median fish length of training, in pixels. If it is set, `detect_fish` also takes
    # `regions`: (R, 4) upright boxes with R > 0, outside which it may omit fish.
    median_size: float | None = None
    body_length_ratio = 1.0  # of the whole body to that length, which spans only the keypoints
    _appearance: AppearanceRange | None = None

    def __init__(self, directory: ModelDirectory) -> None:
        self.directory = directory
        self.min_score = float(directory.settings.get("min_score", DEFAULT_MIN_SCORE))
        self._appearance = directory.parse_settings(AppearanceSettings).appearance
        self._unfamiliar_numbers = count()
        self.graphs: dict[str, SharedGraph] = {}  # by file name
        self._call_numbers = count(1)  # of `predict`
        self._sample: list[np.ndarray] = []

    def load_graph(self, name: str, runtime: Runtime) -> SharedGraph:
        """Compile the ONNX file `name` of the model directory."""
        self.graphs[name] = SharedGraph(self.directory.read_file(name), runtime)
        return self.graphs[name]

    def predict(
        self,
        image: np.ndarray | str | Path,
        min_score: float | None = None,
        fish_size: float | None = None,
    ) -> Predictions:
        """Predict the fish in one image. Thread-safe.

        Args:
            image: An image file, or uint8 pixels: (H, W) gray, (H, W, 3) RGB or (H, W, 4) RGBA.
            min_score: The score threshold. By default, the one calibrated after training.
            fish_size: The median fish length in pixels, if it is far from that in training.

        Returns:
            N fish in image pixels, with keypoints of shape (N, K, 2).
        """
        path = Path(image) if isinstance(image, str | Path) else None
        pixels = _convert_to_rgb(image)
        fish = self.predict_fish(pixels, min_score, fish_size)
        remaining_calls = MIN_OPTIMIZED_CALLS - next(self._call_numbers)
        if 0 <= remaining_calls < SAMPLE_IMAGES and remaining_calls * pixels.size < SAMPLE_BYTES:
            self._sample.append(pixels.copy())
        if remaining_calls == 0:
            sample, self._sample = self._sample, []
            if not any(graph.accelerated for graph in self.graphs.values()):
                self.optimize_graphs(sample, fish_size)
        return self._add_context(fish, SourceImage(path))

    def optimize_graphs(
        self, images: Iterable[np.ndarray | str | Path], fish_size: float | None = None
    ) -> None:
        """Select the fastest runtime and precision whose fish agree with those of float32.

        It takes a few seconds. `predict` calls it after 100 images, and long jobs call it first.
        It changes nothing on a GPU, for a mask model, or unless `runtime` was "auto".

        Args:
            images: Like those to be predicted, with some fish. Up to eight are used.
            fish_size: As in `predict`.
        """
        graphs = [g for g in self.graphs.values() if g.runtime == "auto" and not g.is_on_gpu]
        if not graphs or self.task is Task.MASKS:  # outlines are measured to 0.2% of a length
            return
        from mmfish.inference.race import select_fastest_backends

        sample = []
        for image in islice(images, SAMPLE_IMAGES):
            sample.append(_convert_to_rgb(image))
            if sum(pixels.size for pixels in sample) > SAMPLE_BYTES:
                break
        predict = partial(self.predict_fish, fish_size=fish_size)
        select_fastest_backends(graphs, predict, sample, self.min_score)

    def prepare_job(self, source: FrameSource, fish_size: float | None, halvings: int = 0) -> None:
        """Call `optimize_graphs` on the first frames of a long `source`, even when resuming."""
        if self.graphs and source.has_frames(MIN_OPTIMIZED_FRAMES):
            if halvings and self.median_size:
                fish_size = (fish_size or self.median_size) / 2**halvings
            frames = source.iter_frames(halvings=halvings)
            self.optimize_graphs(
                (f.pixels for f in frames if not isinstance(f, Problem)), fish_size
            )

    def iter_predictions(
        self,
        inputs: str | Path | Sequence[str | Path],
        min_score: float | None = None,
        fish_size: float | None = None,
    ) -> Iterator[Predictions]:
        """Predict the fish of each frame in order, on all cores, decoding a few frames ahead.

        Each result holds its frame's pixels, so keep only what is needed of a long video.
        An unreadable file or frame is skipped with a logged warning, unless none is readable.

        Args:
            inputs: Images, videos, directories or label files.
            min_score: As in `predict`.
            fish_size: As in `predict`.
        """
        from mmfish.inference.video_search import VideoSearch
        from mmfish.io.frame_source import FrameSource

        first_problem, frame_count = None, 0
        frame_source = FrameSource(inputs)
        self.prepare_job(frame_source, fish_size)
        frames = frame_source.iter_frames()
        workers = Workers(count_usable_cores())
        for item in VideoSearch(self, min_score, fish_size).iter_results(frames, workers):
            if isinstance(item, Problem):
                logger.warning("%s", item)
                first_problem = first_problem or item
                continue
            frame, fish = item
            frame_count += 1
            pixels = np.ascontiguousarray(frame.pixels)
            source = SourceImage(frame.path, frame.video_index, frame.seconds, pixels)
            yield self._add_context(fish, source)
        if first_problem and not frame_count:
            raise MmfishError(first_problem)

    def _add_context(self, fish: Fish, source: SourceImage) -> Predictions:
        return Predictions(
            **vars(fish), skeleton=self.skeleton, species=self.species, source=source
        )

    def predict_fish(
        self, pixels: np.ndarray, min_score: float | None = None, fish_size: float | None = None
    ) -> Fish:
        """Like `predict`, for (H, W, 3) uint8 RGB. Returns only the per-fish arrays."""
        validate_fish_size(fish_size, (pixels.shape[1], pixels.shape[0]))
        min_score = self.min_score if min_score is None else min_score
        return self.flag_unfamiliar(self.detect_fish(pixels, min_score, fish_size), pixels)

    def flag_unfamiliar(self, fish: Fish, pixels: np.ndarray) -> Fish:
        """Set `fish.unfamiliar` from their (H, W, 3) image, with a warning for the first one."""
        is_unfamiliar = bool(self._appearance and self._appearance.is_unfamiliar(pixels))
        if is_unfamiliar and next(self._unfamiliar_numbers) == 0:
            logger.warning(
                "Some images differ in brightness, color or texture from the model's training "
                "images, so it may miss fish or report false ones. Their rows are marked "
                "`unfamiliar`. Label some such images, and train on them with init (--init)."
            )
        fish.unfamiliar = np.full(len(fish), is_unfamiliar)
        return fish

    def propagate_fish(self, image: np.ndarray, previous: Fish, min_score: float) -> Fish | None:
        """Move the `previous` frame's fish into `image` without running the detector.

        Returns:
            The fish that are still found. None without a refinement stage or `previous` fish.
        """
        return None

    @abstractmethod
    def detect_fish(self, image: np.ndarray, min_score: float, fish_size: float | None) -> Fish:
        """Implement `predict` for a validated (H, W, 3) uint8 RGB `image`."""


def validate_fish_size(fish_size: float | None, image_size: tuple[int, int] | None = None) -> None:
    """Reject a `fish_size` in pixels that no fish has in an image of (width, height)."""
    if fish_size is None:
        return
    if not 1 <= fish_size < math.inf:
        raise MmfishError(
            f"fish_size (--fish-size) must be a finite length of at least 1 px, not {fish_size:g}."
        )
    if image_size and fish_size > MAX_FISH_DIAGONALS * math.hypot(*image_size):
        raise MmfishError(
            f"fish_size (--fish-size) is {fish_size:g} px, far longer than the "
            f"{image_size[0]}x{image_size[1]} image. Pass the median fish length in pixels."
        )


def _convert_to_rgb(image: np.ndarray | str | Path) -> np.ndarray:
    if isinstance(image, str | Path):
        from mmfish.io.media.images import read_image

        return read_image(Path(image))
    pixels = np.atleast_3d(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in [(1,), (3,), (4,)] or not pixels.size:
        raise MmfishError(
            f"image must be uint8 of shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.dtype} of "
            f"shape {np.shape(image)}."
        )
    if pixels.shape[2] == 3:
        return np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, _RGB_CONVERSIONS[pixels.shape[2]])
