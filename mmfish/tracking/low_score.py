"""Extends tracks with detections that had a low score or were rejected as ambiguous."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mmfish.geometry.assignment import solve_assignment
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.midlines import compute_lengths

# Chosen empirically, on the sequences of `benchmarks/track_accuracy.py`.
MAX_MIDLINE_DISTANCE = 0.25  # mean distance to the track's last midline, in body lengths
TURN_DISTANCE = 0.125  # the most that a change of pose adds, as in the bend that starts an escape
MAX_GAP_FRAMES = 3  # between two detections of an extension
MAX_EXTENSION_SECONDS = 0.7
EXCLUDED_ID = -2  # of a detection that must not extend a track


@dataclass
class _BufferedFrame:
    detections: FrameDetections
    position: float  # the time in frames, with those that the video skips
    midlines: np.ndarray
    initial_track_ids: list[int]  # before any extension


class _TrackEnd(NamedTuple):
    midline: np.ndarray
    frame: _BufferedFrame  # of `midline`
    anchor_position: float  # of the frame from which the extension started


class _TrackExtender:
    """Extends tracks in the order in which it receives the frames, forward or backward."""

    def __init__(self, sequence: SequenceInfo) -> None:
        self._reference_length = sequence.reference_length
        self._max_extension = sequence.count_frames(MAX_EXTENSION_SECONDS)
        self._ends: dict[int, _TrackEnd] = {}

    def extend_tracks(self, frame: _BufferedFrame) -> None:
        """Set the track ids of matching unassigned detections, in place."""
        track_ids, position = frame.detections.fish.track_ids, frame.position
        present_ids = set(track_ids.tolist())
        self._ends = {
            track_id: end
            for track_id, end in self._ends.items()
            if track_id not in present_ids
            and abs(position - end.frame.position) <= MAX_GAP_FRAMES + 0.5
            and abs(position - end.anchor_position) <= self._max_extension
        }
        if self._ends and -1 in present_ids:
            missing_ids, unassigned = list(self._ends), np.flatnonzero(track_ids == -1)
            midlines = np.array([end.midline for end in self._ends.values()])
            lengths = np.nan_to_num(compute_lengths(midlines), nan=self._reference_length)
            offsets = midlines[:, None] - frame.midlines[unassigned]
            center_distances = np.abs(offsets.mean(axis=2)) + TURN_DISTANCE * lengths[:, None]
            distances = np.minimum(np.abs(offsets).mean(axis=2), center_distances)
            rows, columns = solve_assignment(MAX_MIDLINE_DISTANCE - distances / lengths[:, None])
            for row, index in zip(rows, unassigned[columns], strict=True):
                track_id = track_ids[index] = missing_ids[row]
                _, neighbor, anchor_position = self._ends[track_id]
                self._ends[track_id] = _TrackEnd(frame.midlines[index], frame, anchor_position)
                confidences = neighbor.detections.link_confidences
                if position < neighbor.position and track_id in confidences:  # the gap ends here
                    frame.detections.link_confidences[track_id] = confidences.pop(track_id)
        for track_id, midline in zip(frame.initial_track_ids, frame.midlines, strict=True):
            if track_id >= 0:
                self._ends[track_id] = _TrackEnd(midline, frame, position)


def associate_low_score_detections(
    frames: Iterable[tuple[FrameDetections, np.ndarray, float]], sequence: SequenceInfo
) -> Iterator[FrameDetections]:
    """Attach detections with track id -1 to the ends of tracks, and drop those that remain.

    Args:
        frames: Each frame with its complex (N, S) midlines and its time in frames.

    Returns:
        The frames, with their fish sorted by track id.
    """
    forward = _TrackExtender(sequence)
    max_extension = sequence.count_frames(MAX_EXTENSION_SECONDS)
    buffer: list[_BufferedFrame] = []

    def flush_frames(count: int) -> Iterator[FrameDetections]:
        backward = _TrackExtender(sequence)
        for buffered in reversed(buffer):
            backward.extend_tracks(buffered)
        for frame in [buffered.detections for buffered in buffer[:count]]:
            track_ids = frame.fish.track_ids
            rows = np.argsort(track_ids)[np.count_nonzero(track_ids < 0) :]
            features = frame.appearance_features[rows]
            yield replace(frame, fish=frame.fish[rows], appearance_features=features)
        del buffer[:count]

    for frame, midlines, position in frames:
        buffer.append(_BufferedFrame(frame, position, midlines, frame.fish.track_ids.tolist()))
        forward.extend_tracks(buffer[-1])
        if len(buffer) == 2 * max_extension:
            yield from flush_frames(max_extension)
    yield from flush_frames(len(buffer))
