"""Corrects long swaps of head and tail, from the direction of motion.

Each track is cut into segments at abrupt reversals of its heading. A segment in which the fish
moves tail first is flipped. A track without such a reversal is never flipped, so a fish may back
up or drift in a current. Frames are buffered only while a decision on one of them is pending.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from mmfish.geometry.points import to_complex
from mmfish.shape import ShapeModel
from mmfish.structures import Fish
from mmfish.tracking.frame_detections import MAX_WINDOW_FRAMES, FrameDetections, SequenceInfo
from mmfish.tracking.interpolation import MAX_SWAP_SECONDS, MIN_SWAP_FRAMES

# Displacements along the heading, in body lengths. Chosen to exceed the noise of keypoints.
DECISIVE_ADVANCE = 0.25  # decides the orientation of a segment
ENCLOSED_ADVANCE = 0.1  # is enough for a segment with a reversal at both ends
SUSPICIOUS_ADVANCE = 0.02  # backward, keeps the first segment of a track in the buffer
MAX_STEP_FRAMES = 4  # a displacement over a longer gap is no evidence
MAX_DELAY_SECONDS, MIN_DELAY_FRAMES = 10.0, 120  # after which a pending frame is output
ROTATION_PENALTY = 0.02  # Procrustes distance by which moving keypoints must beat relabeling them

_Row = tuple[int, FrameDetections, int]  # the frame's position in the stream, the frame, the index


@dataclass
class _Segment:
    follows_reversal: bool
    rows: deque[_Row] = field(default_factory=deque)  # undecided
    length: int = 0  # in detections
    advance: float = 0.0  # since the last decision
    is_reversed: bool | None = None  # None until motion has decided it


@dataclass
class _Track:
    segment: _Segment
    center: complex
    direction: complex  # the latest, in the orientation of `segment`
    position: int
    opposed: _Segment | None = None  # the detections since a reversal that may still be brief


def correct_reversals(
    frames: Iterable[FrameDetections], sequence: SequenceInfo
) -> Iterator[FrameDetections]:
    """Flip reversed fish in place, and list them in each frame's `flipped_track_ids`."""
    corrector = _ReversalCorrector(sequence)
    buffer: deque[FrameDetections] = deque()
    for position, frame in enumerate(frames):
        buffer.append(frame)
        corrector.add_frame(frame, position)
        pending_count = position + 1 - corrector.find_first_pending(position)
        while len(buffer) > pending_count:
            yield buffer.popleft()
    corrector.close_tracks()
    yield from buffer


class _ReversalCorrector:
    def __init__(self, sequence: SequenceInfo) -> None:
        self._shape = sequence.shape
        self._max_swap = sequence.count_frames(MAX_SWAP_SECONDS, MIN_SWAP_FRAMES)
        self._max_delay = sequence.count_frames(MAX_DELAY_SECONDS, MIN_DELAY_FRAMES)
        self._tracks: dict[int, _Track] = {}

    def add_frame(self, frame: FrameDetections, position: int) -> None:
        centers, axes = _compute_axes(frame.fish, self._shape)
        columns = frame.fish.track_ids.tolist(), centers.tolist(), axes.tolist()
        for index, (track_id, center, axis) in enumerate(zip(*columns, strict=True)):
            if abs(axis) > 0:  # false for NaN
                self._add_detection(track_id, center, axis, (position, frame, index))

    def find_first_pending(self, position: int) -> int:
        """Give up the rows that need not or cannot wait; return the position of the oldest left."""
        first_pending = position + 1
        for track_id, track in list(self._tracks.items()):
            if position - track.position > self._max_swap:  # the track has ended or is lost
                self._close_track(track)
                if position - track.position > MAX_WINDOW_FRAMES:
                    del self._tracks[track_id]
            segment = track.segment
            if rows := segment.rows:
                is_suspicious = segment.follows_reversal or segment.advance < -SUSPICIOUS_ADVANCE
                is_new = segment.length <= self._max_swap  # too short to show its motion
                delay = self._max_delay if is_suspicious or is_new else 0
                while rows and rows[0][0] <= position - delay:
                    self._release_rows(segment, [rows.popleft()])
                if rows:
                    first_pending = min(first_pending, rows[0][0])
            if track.opposed:
                first_pending = min(first_pending, track.opposed.rows[0][0])
        return first_pending

    def close_tracks(self) -> None:
        for track in self._tracks.values():
            self._close_track(track)

    def _add_detection(self, track_id: int, center: complex, axis: complex, row: _Row) -> None:
        position, direction = row[0], axis / abs(axis)
        track = self._tracks.get(track_id)
        if track is None:
            track = self._tracks[track_id] = _Track(_Segment(False), center, direction, position)
        if (direction * track.direction.conjugate()).real < 0:
            segment = track.opposed = track.opposed or _Segment(follows_reversal=True)
            track.direction = -direction
        else:  # `interpolate_gaps` corrects a brief reversal
            segment, track.opposed, track.direction = track.segment, None, direction
        if position - track.position <= MAX_STEP_FRAMES:
            segment.advance += ((center - track.center) / axis).real
        track.center, track.position = center, position
        segment.length += 1
        if segment.is_reversed is not False:
            segment.rows.append(row)
        if track.opposed and track.opposed.length > self._max_swap:
            self._confirm_reversal(track, track.opposed)
        if segment is track.segment and segment.is_reversed is not False:
            is_backward = segment.follows_reversal and segment.advance < -DECISIVE_ADVANCE
            if is_backward or segment.advance > DECISIVE_ADVANCE:
                segment.is_reversed, segment.advance = is_backward, 0.0
                self._flush_segment(segment)

    def _confirm_reversal(self, track: _Track, successor: _Segment) -> None:
        segment = track.segment
        if segment.is_reversed is None:
            threshold = ENCLOSED_ADVANCE if segment.follows_reversal else DECISIVE_ADVANCE
            segment.is_reversed = segment.advance < -threshold
        self._flush_segment(segment)
        track.segment, track.opposed, track.direction = successor, None, -track.direction

    def _close_track(self, track: _Track) -> None:
        # `interpolate_gaps` sees one reversal at the end of a track, and corrects half as much.
        if track.opposed and track.opposed.length > self._max_swap / 2:
            self._confirm_reversal(track, track.opposed)
            if track.segment.advance < -DECISIVE_ADVANCE:
                track.segment.is_reversed = True
        track.opposed = None
        self._flush_segment(track.segment)

    def _flush_segment(self, segment: _Segment) -> None:
        self._release_rows(segment, list(segment.rows))
        segment.rows.clear()

    def _release_rows(self, segment: _Segment, rows: list[_Row]) -> None:
        if not (segment.is_reversed and rows):
            return
        fish = Fish.concatenate([frame.fish[index] for _, frame, index in rows])
        keypoints, visibility = _flip_keypoints(fish, self._shape)
        for row, (_, frame, index) in enumerate(rows):
            frame.fish.keypoints[index] = keypoints[row]
            frame.fish.visibility[index] = visibility[row]
            frame.fish.headings[index] = (fish.headings[row] + 180) % 360
            frame.flipped_track_ids += (int(fish.track_ids[row]),)


def _compute_axes(fish: Fish, shape: ShapeModel | None) -> tuple[np.ndarray, np.ndarray]:
    """Return complex (N,) centers and tail-to-head vectors; NaN if the head is unknown."""
    if shape is None:
        axes = fish.rotated_boxes[:, 2] * np.exp(1j * np.radians(fish.headings))
        return to_complex(fish.rotated_boxes[:, :2]), axes
    points = to_complex(fish.keypoints)
    heads, tails = points[:, shape.skeleton.head], points[:, shape.skeleton.tail]
    return (heads + tails) / 2, heads - tails


def _flip_keypoints(fish: Fish, shape: ShapeModel | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the keypoints and visibility of the reversal that best fits the shape model.

    The candidates are: exchange only the head and tail labels, relabel all keypoints end to end,
    and rotate the fish by 180 degrees.
    """
    if shape is None:
        return fish.keypoints, fish.visibility
    head, tail = np.array([shape.skeleton.head, shape.skeleton.tail])
    ends_order = np.arange(len(shape.mean))
    ends_order[[head, tail]] = tail, head
    rotated_mean = shape.mean[head] + shape.mean[tail] - shape.mean
    costs = np.abs(shape.mean[:, None] - rotated_mean) ** 2
    costs[[head, tail], [tail, head]] = -costs.sum()  # the ends must be exchanged
    full_order = linear_sum_assignment(costs)[1]
    rotated = fish.keypoints[:, [head, tail]].sum(axis=1, keepdims=True) - fish.keypoints
    candidates = [
        (fish.keypoints[:, ends_order], fish.visibility[:, ends_order]),
        (fish.keypoints[:, full_order], fish.visibility[:, full_order]),
        (rotated, fish.visibility),
    ]
    distances = np.array([shape.compute_distances(keypoints).mean() for keypoints, _ in candidates])
    distances[-1] += ROTATION_PENALTY
    return candidates[distances.argmin()]
