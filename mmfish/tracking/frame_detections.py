"""The per-frame and per-sequence records that pass through the tracking pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmfish.shape import ShapeModel
from mmfish.structures import Fish
from mmfish.tracking.midlines import compute_midlines, compute_neighbor_distances

DEFAULT_FPS = 30  # sizes the windows of a sequence without times; no output unit depends on it
MAX_WINDOW_FRAMES = 500  # bounds the memory that a high-speed recording needs
# Detections down to this fraction of the score threshold may extend a track. Chosen empirically.
LOW_SCORE_FRACTION = 0.6


@dataclass
class FrameDetections:
    """The fish of one frame."""

    path: Path
    id: int  # the image id in COCO results
    index: int  # the frame number in a video, or the position in a list of images
    seconds: float | None
    size: tuple[int, int]  # width and height; 0 where unknown
    fish: Fish
    appearance_features: np.ndarray  # (N, FEATURE_SIZE); zeros if the pixels are unavailable
    flipped_track_ids: tuple[int, ...] = ()  # the fish that `correct_reversals` changed
    # By track id, for the first detection after a gap or crossing: the probability of the link.
    link_confidences: dict[int, float] = field(default_factory=dict)
    jumped_track_ids: tuple[int, ...] = ()  # the fish whose position is discontinuous

    @property
    def time(self) -> float:
        """Seconds, or the frame index if the sequence has no times."""
        return self.index if self.seconds is None else self.seconds


@dataclass(frozen=True)
class SequenceInfo:
    """What is constant over the frames of a sequence."""

    shape: ShapeModel | None  # None for fish with fewer than two keypoints
    has_times: bool
    frame_interval: float  # the median step of `FrameDetections.time`
    fish_size: float | None  # in pixels; the body length of a fish that has no length
    reference_length: float  # `fish_size`, or an estimate that enters no output
    is_head_known: bool = True  # False if `shape.skeleton.head` may be the tail

    @classmethod
    def from_frames(
        cls,
        first_frames: Sequence[FrameDetections],
        shape: ShapeModel | None,
        fish_size: float | None = None,
        is_head_known: bool = True,
    ) -> SequenceInfo:
        steps = np.diff([frame.time for frame in first_frames])
        frame_interval = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
        reference_length = fish_size or _estimate_body_length(first_frames, shape)
        has_times = first_frames[0].seconds is not None
        return cls(shape, has_times, frame_interval, fish_size, reference_length, is_head_known)

    def count_frames(self, seconds: float, minimum: int = 1) -> int:
        """Convert a window length to frames, between `minimum` and MAX_WINDOW_FRAMES."""
        fps = 1 / self.frame_interval if self.has_times else DEFAULT_FPS
        return int(np.clip(round(seconds * fps), minimum, MAX_WINDOW_FRAMES))


def _estimate_body_length(frames: Sequence[FrameDetections], shape: ShapeModel | None) -> float:
    """For single-point fish: half the median neighbor distance, else 1/20 of the image size."""
    centers = [compute_midlines(frame.fish, shape).mean(axis=1) for frame in frames]
    distances = np.concatenate([compute_neighbor_distances(points) for points in centers])
    if (distances > 0).any():
        return float(np.median(distances[distances > 0])) / 2
    extent = max(frames[0].size) or np.abs(np.concatenate([[1], *centers])).max()
    return float(extent) / 20
