"""The detections that a model makes in a sequence."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from math import floor, log2
from pathlib import Path

import numpy as np

from mmfish.inference.backends.graph import Runtime
from mmfish.inference.model import Model
from mmfish.inference.pool import ModelPool
from mmfish.inference.video_search import Search, VideoSearch
from mmfish.io.frame_source import FrameSource
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.io.media.sequences import FrameSequence, VideoSequence
from mmfish.io.results.frame_journal import Journal, JournalEntry, JournalItem
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import Fish, Problem
from mmfish.tracking.appearance import extract_appearance_features
from mmfish.tracking.frame_detections import LOW_SCORE_FRACTION, FrameDetections
from mmfish.tracking.midlines import BOX_MARGIN, compute_body_boxes, compute_midlines

# Chosen with `benchmarks/track_speed.py`.
BATCH_SIZE = 16  # frames that are associated together, before inference evicts the CPU caches
PREFETCH_GROUPS = 1  # groups of frames that are decoded ahead of the workers
SEARCH_INTERVAL = 4  # the detector runs on every such frame; in between, fish are propagated
MAX_PROPAGATION_SECONDS = 0.05  # with a longer frame interval, the detector runs on every frame

# The frames after a multiple of `SEARCH_INTERVAL`, up to and with the next, which ends the group.
_Group = list[tuple[DecodedFrame, Search] | Problem]


class Detector:
    """Runs a model with one decoder thread, and workers that each process their own frames."""

    def __init__(
        self,
        model: str | Path | Model,
        runtime: Runtime = "auto",
        min_score: float | None = None,
        fish_size: float | None = None,
    ) -> None:
        self._pool: ModelPool[Model] = ModelPool(model, runtime)
        model = self._pool.model
        self.skeleton, self.species = model.skeleton, model.species
        self.category_ids = model.category_ids
        self.shape, self._fish_size = model.shape, fish_size
        self.head_source = model.directory.settings.get("head_source", "guess")
        self.min_score = model.min_score if min_score is None else min_score
        self._low_score = LOW_SCORE_FRACTION * model.min_score if min_score is None else min_score
        self._high_score = max(self._low_score, model.min_score)
        # Resume files store these keys.
        self.job = {"model": model.directory.checksums, "settings": [self._low_score, fish_size]}
        dataset_stats = getattr(model, "prior", None)
        self._box_margin, self._halvings = BOX_MARGIN, 0
        if isinstance(dataset_stats, KeypointDatasetStats):
            self._box_margin = max((dataset_stats.body_length_ratio - 1) / 2, BOX_MARGIN)
            if model.median_size:
                median_size = fish_size or model.median_size
                finest_scale = dataset_stats.finest_scale * model.median_size / median_size
                self._halvings = max(floor(0.25 - log2(finest_scale)), 0)

    def iter_detections(
        self, source: FrameSequence, journal: Journal | None = None
    ) -> Iterator[FrameDetections | Problem]:
        """Yield the frames in `journal`, then detect and record the remaining frames."""

        def detect_remaining(last: JournalEntry | None) -> Iterator[JournalItem]:
            if isinstance(source, VideoSequence):
                self._pool.model.prepare_job(
                    FrameSource(source.path), self._fish_size, self._halvings
                )
            frames = source.iter_frames(last.index if last else None, self._halvings)
            return self._detect_frames(frames, last)

        # Each frame is recorded before it enters a batch, so a crash loses none of them.
        items = journal.resume_job(detect_remaining) if journal else detect_remaining(None)
        while batch := list(islice(items, BATCH_SIZE)):
            for item in batch:
                if isinstance(item, JournalEntry):
                    fields = item.path, item.id, item.index, item.seconds, item.size
                    yield FrameDetections(*fields, item.fish, item.features)
                else:
                    yield item

    def _detect_frames(
        self, frames: Iterator[DecodedFrame | Problem], last: JournalEntry | None
    ) -> Iterator[JournalItem]:
        search = VideoSearch(self._pool.model, self._low_score, self._fish_size)
        with ThreadPoolExecutor(1) as decoder, self._pool.create_executor() as workers:

            def submit_groups() -> Iterator[Future[list[JournalItem]]]:
                group = decoder.submit(_read_group, frames, search)
                start = workers.submit(lambda: last)
                end = workers.submit(self._detect_group_end, group)
                while True:
                    # Submit the next group's end first, so that no worker waits for another.
                    next_group = decoder.submit(_read_group, frames, search)
                    next_end = workers.submit(self._detect_group_end, next_group)
                    yield workers.submit(self._detect_group, start, group, end)
                    start, group, end = end, next_group, next_end

            pending: deque[Future[list[JournalItem]]] = deque()
            for future in submit_groups():
                pending.append(future)
                if len(pending) > self._pool.worker_count + PREFETCH_GROUPS:
                    if not (items := pending.popleft().result()):
                        return
                    yield from items

    def _detect_group_end(self, group: Future[_Group]) -> JournalEntry | None:
        frames = [item for item in group.result() if not isinstance(item, Problem)]
        return self._detect_frame(*frames[-1]) if frames else None

    def _detect_group(
        self,
        start: Future[JournalEntry | None],
        group: Future[_Group],
        end: Future[JournalEntry | None],
    ) -> list[JournalItem]:
        """Propagate the fish through a group, expecting at least as many as its `end` has."""
        previous, last = start.result(), end.result()
        items: list[JournalItem] = []
        for item in group.result():
            if isinstance(item, Problem):
                items.append(item)
                continue
            assert last
            frame, search = item
            if frame.index == last.index:
                previous = last
            else:
                previous = self._detect_frame(frame, search, previous, self._count_fish(last.fish))
            items.append(previous)
        return items

    def _count_fish(self, fish: Fish) -> int:
        return int((fish.scores.astype(np.float32) >= self._high_score).sum())

    def _detect_frame(
        self,
        frame: DecodedFrame,
        search: Search,
        previous: JournalEntry | None = None,
        expected_count: int = 0,
    ) -> JournalEntry:
        """Propagate each fish of `previous`, and search the frame for the others."""
        reduction, fish = frame.reduction, None
        if previous and self._count_fish(previous.fish) and _can_propagate(previous, frame):
            expected_count = max(expected_count, self._count_fish(previous.fish))
            # float32, as in resume files of format 1, so that those resume identically.
            keypoints = previous.fish.keypoints.astype(np.float32) / reduction
            initial = Fish.create(keypoints, scores=previous.fish.scores.astype(np.float32))
            fish = self._pool.model.propagate_fish(frame.pixels, initial, self._low_score)
        fish = search(fish, fish is not None and self._count_fish(fish) >= expected_count)
        features = extract_appearance_features(frame.pixels, compute_midlines(fish, self.shape))
        fish.keypoints *= reduction
        fish.rotated_boxes[:, :4] *= reduction
        fish.boxes = (
            compute_body_boxes(fish, self._box_margin)
            if self.shape
            else compute_upright_boxes(fish)
        )
        fish.outlines = np.full(len(fish), None)  # no output of track has them
        return JournalEntry.from_frame(frame, fish, features=features)


def _read_group(frames: Iterator[DecodedFrame | Problem], search: VideoSearch) -> _Group:
    group: _Group = []
    for frame in frames:
        if isinstance(frame, Problem):
            group.append(frame)
            continue
        group.append((frame, search.plan_search(frame)))
        if frame.index % SEARCH_INTERVAL == 0:
            break
    return group


def _can_propagate(previous: JournalEntry, frame: DecodedFrame) -> bool:
    if frame.index != previous.index + 1 or frame.size != previous.size:
        return False
    if frame.seconds is None or previous.seconds is None:
        return False
    return frame.seconds - previous.seconds < MAX_PROPAGATION_SECONDS
