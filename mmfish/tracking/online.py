"""Tracking inside the caller's own frame loop."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError, validate_positive
from mmfish.geometry.points import compute_spans
from mmfish.shape import ShapeModel, fit_shape_model
from mmfish.structures import Fish, Skeleton
from mmfish.tracking.appearance import extract_appearance_features
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.midlines import compute_midlines
from mmfish.tracking.track_ids import TrackIdAssigner

SHAPE_SAMPLE_COUNT = 100  # fish after which the shape model is final; chosen empirically


class Tracker:
    """Assigns track ids one frame at a time, without delay.

    It uses the association of `mmfish.track` without later frames as evidence. It therefore
    switches ids more often where fish cross, rejects no false positives and fills no gaps.

    Args:
        skeleton: The keypoints of the fish, such as `model.skeleton`. Empty for boxes.
        fps: The frame rate, which sets for how many frames a lost fish keeps its id.
        count: The number of fish, if known. At most `count` ids are assigned, and none expires.
        fish_size: The body length in pixels, for fish that are single points.

    Attributes:
        link_confidences: By track id, for the fish of the last frame that follow a gap or a
            crossing: the probability that the id still belongs to the same fish.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        fps: float = 30,
        *,
        count: int | None = None,
        fish_size: float | None = None,
    ) -> None:
        validate_positive(fps=fps, count=count, fish_size=fish_size)
        self._skeleton, self._fps, self._count, self._fish_size = skeleton, fps, count, fish_size
        self._frame_count, self._last_seconds = 0, -math.inf
        self._assigner: TrackIdAssigner | None = None
        self._shape: ShapeModel | None = None
        self._shape_samples = np.empty((0, len(skeleton), 2))
        self._next_fit_count = 1
        self.link_confidences: dict[int, float] = {}

    def update(
        self, fish: Fish, image: np.ndarray | None = None, seconds: float | None = None
    ) -> Fish:
        """Assign track ids to the fish of the next frame. Call it for empty frames too.

        Args:
            fish: The N detections of the frame.
            image: The (H, W, 3) RGB frame. It adds appearance and the image border as evidence.
            seconds: The time of the frame, if it is not 1 / `fps` after the previous one.

        Returns:
            The same fish in the same order, with `track_ids` from 1. An id is -1 for a crowd
            region, and for a fish beyond `count`.
        """
        if fish.keypoints.shape[1] != len(self._skeleton):
            raise MmfishError(
                f"fish has {fish.keypoints.shape[1]} keypoints, but skeleton has "
                f"{len(self._skeleton)}."
            )
        if seconds is None:
            seconds = self._last_seconds + 1 / self._fps if self._frame_count else 0.0
        if not self._last_seconds < seconds < math.inf:
            raise MmfishError(f"seconds must increase: {seconds} follows {self._last_seconds}.")
        self._frame_count, self._last_seconds = self._frame_count + 1, seconds

        self._update_shape(fish.keypoints[~fish.crowd])
        midlines = compute_midlines(fish, self._shape)
        is_valid = np.isfinite(midlines).all(axis=1) & ~fish.crowd
        features = extract_appearance_features(image, midlines[is_valid])
        size = (0, 0) if image is None else (image.shape[1], image.shape[0])
        frame = FrameDetections(Path(), 0, 0, seconds, size, fish[is_valid], features)
        if self._assigner is None and is_valid.any():
            self._assigner = self._create_assigner(frame)
        track_ids = np.full(len(fish), -1)
        if self._assigner is not None:
            self._assigner.sequence = replace(self._assigner.sequence, shape=self._shape)
            self._assigner.push_frame(frame)
            frame, *_ = self._assigner.pop_frame()
            track_ids[is_valid] = frame.fish.track_ids.clip(-1)
            self.link_confidences = frame.link_confidences
        return replace(fish, track_ids=track_ids)

    def _create_assigner(self, frame: FrameDetections) -> TrackIdAssigner:
        sequence = SequenceInfo.from_frames([frame], self._shape, self._fish_size)
        sequence = replace(sequence, frame_interval=1 / self._fps)
        assigner = TrackIdAssigner(sequence, self._count, min_score=0)
        # Without later frames, a new track cannot wait for evidence or reuse an older solution.
        assigner.max_birth_cost, assigner.assignment_interval = 0, 1
        return assigner

    def _update_shape(self, keypoints: np.ndarray) -> None:
        """Refit the shape model whenever the sample has doubled, up to SHAPE_SAMPLE_COUNT."""
        if self._next_fit_count > 2 * SHAPE_SAMPLE_COUNT:
            return
        self._shape_samples = np.concatenate(
            [self._shape_samples, keypoints[compute_spans(keypoints) > 0]]
        )
        if len(self._shape_samples) >= self._next_fit_count:
            self._shape = fit_shape_model(self._shape_samples, self._skeleton)
            self._skeleton = self._shape.skeleton
            self._next_fit_count = 2 * len(self._shape_samples)
