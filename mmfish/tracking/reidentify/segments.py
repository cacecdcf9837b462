"""Reduces tracks to segments: the detections between two links, and their mean descriptor."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.midlines import compute_border_distances, compute_lengths, compute_midlines
from mmfish.tracking.reidentify.descriptors import DESCRIPTOR_SIZE, extract_descriptors

SAMPLE_SECONDS = 1 / 30  # frames that are closer add little, and are not described
CHUNK_SIZE = 8  # samples, whose mean has the slow changes of appearance without the pixel noise
BORDER_DISTANCE = 0.15  # body lengths within which a fish may be entering or leaving


@dataclass
class Segment:
    previous: int  # the index of the preceding segment of its track, or -1
    confidence: float  # of the link to that segment
    arena: int
    first: int  # the position of its first frame in the stream
    first_center: complex
    starts_at_border: bool
    last: int = 0
    ends_at_border: bool = False
    sample_count: int = 0
    total: np.ndarray | float = 0.0  # the sum of its descriptors
    chunk: list[np.ndarray] = field(default_factory=list)  # descriptors that are not yet counted


class SegmentCollector:
    """Keeps sums only, so its memory does not depend on the length of the segments.

    Attributes:
        sample_moment: The sum of the outer products of all descriptors.
        chunk_moment: The same, with each descriptor replaced by the mean of its chunk.
    """

    def __init__(self, sequence: SequenceInfo) -> None:
        self.segments: list[Segment] = []
        self.sample_moment = np.zeros((DESCRIPTOR_SIZE, DESCRIPTOR_SIZE))
        self.chunk_moment = np.zeros_like(self.sample_moment)
        self.frame_count = 0
        self._sequence, self._stride = sequence, sequence.count_frames(SAMPLE_SECONDS)
        self._latest: dict[int, int] = {}  # the segment of each track id
        self._sampled: set[int] = set()  # the segments with an open chunk

    @property
    def needs_pixels(self) -> bool:
        """Whether the next frame is described."""
        return self.frame_count % self._stride == 0

    def add_frame(
        self, frame: FrameDetections, arenas: np.ndarray, pixels: np.ndarray | None
    ) -> np.ndarray:
        """Add a frame with track ids, and return the (N,) segment indices of its fish."""
        midlines = compute_midlines(frame.fish, self._sequence.shape)
        lengths = np.nan_to_num(compute_lengths(midlines), nan=self._sequence.reference_length)
        distances = compute_border_distances(midlines, frame.size).min(axis=1)
        indices = []
        for row, track_id in enumerate(frame.fish.track_ids.tolist()):
            is_at_border = bool(distances[row] < BORDER_DISTANCE * lengths[row])
            previous = self._latest.get(track_id, -1)
            if previous < 0 or track_id in frame.link_confidences:
                confidence = frame.link_confidences.get(track_id, 0.0)
                start = self.frame_count, complex(midlines[row].mean()), is_at_border
                self._latest[track_id] = len(self.segments)
                self.segments.append(Segment(previous, confidence, int(arenas[row]), *start))
            indices.append(self._latest[track_id])
            segment = self.segments[indices[-1]]
            segment.last, segment.ends_at_border = self.frame_count, is_at_border
        self.frame_count += 1
        if pixels is not None and indices:
            rows, descriptors = extract_descriptors(pixels, frame.fish, self._sequence)
            for row, descriptor in zip(rows, descriptors, strict=True):
                self.segments[indices[row]].chunk.append(descriptor)
                self._sampled.add(indices[row])
        self.close_chunks(CHUNK_SIZE, set(indices))
        return np.array(indices, int)

    def close_chunks(self, size: int = 1, visible: set[int] | None = None) -> None:
        """Count the chunks of `size` samples, and those of segments that are not `visible`."""
        for index in sorted(self._sampled):
            segment = self.segments[index]
            if len(segment.chunk) >= size or index not in (visible or ()):
                samples, segment.chunk = np.array(segment.chunk), []
                total = samples.sum(axis=0)
                self.sample_moment += samples.T @ samples
                self.chunk_moment += np.outer(total, total / len(samples))
                segment.total = segment.total + total
                segment.sample_count += len(samples)
                self._sampled.remove(index)
