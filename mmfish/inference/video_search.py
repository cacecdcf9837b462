"""Searches a video frame only where it differs from frames that were searched whole.

Every `KEYFRAME_INTERVAL`th frame is a keyframe, which is searched whole. Where another frame looks
like a keyframe that has no fish there, the detector would find none either. If the camera moves,
all pixels differ and the whole frame is searched. A frame's result depends only on that frame and
its keyframes, so neither the worker count nor the first frame of a run changes it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Protocol

import numpy as np

from mmfish.geometry.nms import keypoint_nms
from mmfish.inference.backends.graph import SharedGraph
from mmfish.inference.changed_regions import Keyframe, find_changed_regions, flag_centers_inside
from mmfish.inference.workers import Workers
from mmfish.io.frame_source import open_sequence
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.structures import Fish, Problem

# All chosen empirically.
KEYFRAME_INTERVAL = 64
KEYFRAME_LAG = 12  # frames until a keyframe is used, so that no worker waits for its search
PREFETCH_FRAMES = 4  # decoded ahead of the workers
DUPLICATE_DISTANCE = 0.12  # body lengths between the ends of two results for one fish
KEYFRAME_COUNT = 3  # that a frame is compared with; some show what is behind the others' fish
CANDIDATE_SCORE_FRACTION = 0.5  # of `min_score`; a keyframe's weaker fish count as background


class Search(Protocol):
    def __call__(self, known: Fish | None = None, is_complete: bool = False) -> Fish:
        """Return the fish of a frame.

        Args:
            known: Fish that were already found in it, whose pixels need no search.
            is_complete: Whether `known` has as many fish as the neighboring frames. Then only a
                keyframe with more fish causes a search, and never one of the whole frame.
        """


FrameResult = tuple[DecodedFrame, Fish] | Problem


class SearchModel(Protocol):
    """The part of `Model` that is used here."""

    min_score: float
    median_size: float | None
    body_length_ratio: float
    graphs: dict[str, SharedGraph]

    @property
    def predict_fish(self) -> Callable[..., Fish]: ...

    @property
    def detect_fish(self) -> Callable[..., Fish]: ...

    def flag_unfamiliar(self, fish: Fish, pixels: np.ndarray) -> Fish: ...


class _LazyKeyframe:
    """Is searched by the first thread that needs it."""

    def __init__(self, search: Callable[[], Keyframe | None]) -> None:
        self._search, self._lock = search, Lock()

    def get_result(self) -> Keyframe | None:
        with self._lock:
            keyframe = self._search()
            self._search = lambda: keyframe  # also releases the frame's pixels
        return keyframe


class VideoSearch:
    """Finds the fish of a stream of frames. A still image is searched whole.

    Args:
        model: Without a `median_size`, it searches every frame whole.
        min_score: As in `Model.predict`.
        fish_size: As in `Model.predict`, at full resolution. Frames may be decoded with halvings;
            their fish are in the coordinates of their `pixels`.
    """

    def __init__(
        self, model: SearchModel, min_score: float | None, fish_size: float | None
    ) -> None:
        self._model, self._fish_size = model, fish_size
        self._min_score = model.min_score if min_score is None else min_score
        # On a GPU, one call with a constant shape is faster than several small ones.
        is_on_gpu = any(graph.is_on_gpu for graph in model.graphs.values())
        self._uses_regions = model.median_size and not is_on_gpu
        self._keyframes: dict[tuple[Path, int], _LazyKeyframe] = {}

    def iter_results(
        self, frames: Iterable[DecodedFrame | Problem], workers: Workers
    ) -> Iterator[FrameResult]:
        """Yield each frame with its fish, in order. Problems pass through."""

        def plan_task(item: DecodedFrame | Problem) -> Callable[[], FrameResult]:
            if isinstance(item, Problem):
                return lambda: item
            search = self.plan_search(item)
            return lambda: (item, search())

        return workers.run_tasks(map(plan_task, frames), PREFETCH_FRAMES)

    def plan_search(self, frame: DecodedFrame) -> Search:
        """Return the search of `frame`, to run in any thread. Pass the frames in order."""
        if frame.index != frame.video_index or not self._uses_regions:
            return partial(self._search_frame, frame, [])
        latest = max(frame.index - KEYFRAME_LAG, 0) // KEYFRAME_INTERVAL * KEYFRAME_INTERVAL
        indices = range(latest, -1, -KEYFRAME_INTERVAL)[:KEYFRAME_COUNT]
        self._keyframes = keyframes = {
            (path, index): keyframe
            for (path, index), keyframe in self._keyframes.items()
            if path == frame.path and indices[-1] <= index <= frame.index
        }
        if frame.index % KEYFRAME_INTERVAL == 0:
            keyframe = _LazyKeyframe(partial(self._search_keyframe, frame))
            keyframes[frame.path, frame.index] = keyframe
            return lambda *_: self._filter_by_score(keyframe.get_result().fish)  # type: ignore[union-attr]
        for index in indices:
            if (frame.path, index) not in keyframes:
                search = partial(self._search_skipped_keyframe, frame, index)
                keyframes[frame.path, index] = _LazyKeyframe(search)
        search_frame = partial(
            self._search_frame, frame, [keyframes[frame.path, i] for i in indices]
        )
        return lambda known=None, is_complete=False: self._model.flag_unfamiliar(
            search_frame(known, is_complete), frame.pixels
        )

    def _search_frame(
        self,
        frame: DecodedFrame,
        references: list[_LazyKeyframe],
        known: Fish | None = None,
        is_complete: bool = False,
    ) -> Fish:
        results = (reference.get_result() for reference in references)
        keyframes = [result for result in results if result and result.shape == frame.pixels.shape]
        high_score = max(self._min_score, self._model.min_score)
        confident = known and known[known.scores >= high_score]
        max_count = max(((k.fish.scores >= high_score).sum() for k in keyframes), default=0)
        if known and is_complete and len(confident or ()) >= max_count:
            return known
        if changes := keyframes and find_changed_regions(frame.pixels, keyframes, confident):
            regions, fish = changes
            expected = self._filter_by_score(fish).boxes
            if len(regions):
                score = self._min_score * (CANDIDATE_SCORE_FRACTION if len(expected) else 1)
                fish_size = self._get_fish_size(frame)
                fish = self._model.detect_fish(frame.pixels, score, fish_size, regions=regions)
            # A fish that left without changing its pixels has too little contrast for regions.
            if flag_centers_inside(fish, expected).any(axis=0).all():
                fish = self._filter_by_score(fish)
                return _merge_fish(fish, confident, regions) if confident else fish
        if known and is_complete:
            return known
        return self._search_whole_frame(frame, self._min_score)

    def _search_keyframe(self, frame: DecodedFrame) -> Keyframe:
        fish = self._search_whole_frame(frame, CANDIDATE_SCORE_FRACTION * self._min_score)
        size = self._get_fish_size(frame) or self._model.median_size or 0
        return Keyframe(frame.pixels, fish, size * self._model.body_length_ratio)

    def _search_skipped_keyframe(self, frame: DecodedFrame, index: int) -> Keyframe | None:
        """Decode the keyframe `index` of the file of `frame`, as a resumed run must."""
        if frame.path.is_file():  # not a camera
            halvings = round(math.log2(frame.reduction))
            for item in open_sequence(frame.path).iter_frames(index - 1, halvings):
                if isinstance(item, DecodedFrame):
                    return self._search_keyframe(item) if item.index == index else None
        return None

    def _search_whole_frame(self, frame: DecodedFrame, min_score: float) -> Fish:
        return self._model.predict_fish(frame.pixels, min_score, self._get_fish_size(frame))

    def _get_fish_size(self, frame: DecodedFrame) -> float | None:
        if frame.reduction == 1:
            return self._fish_size
        return (self._fish_size or self._model.median_size or 0) / frame.reduction

    def _filter_by_score(self, fish: Fish) -> Fish:
        return fish[fish.scores >= self._min_score]


def _merge_fish(found: Fish, known: Fish, regions: np.ndarray) -> Fish:
    """Combine the fish `found` in (R, 4) `regions` with those `known` elsewhere, by score.

    Where fish touch, two results can differ too much for NMS, so a region takes only one of them.
    """
    fish = Fish.concatenate([found, known[~flag_centers_inside(known, regions).any(axis=1)]])
    fish = fish[np.argsort(-fish.scores, kind="stable")]
    x, y, lengths, _, angles = fish.rotated_boxes.T[..., None]
    ends = x + 1j * y + lengths * np.exp(1j * np.radians(angles)) * (0.5, -0.5)
    return fish[keypoint_nms(ends, DUPLICATE_DISTANCE * lengths[:, 0], ends[:, ::-1])[0]]
