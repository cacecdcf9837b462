"""Gives each frame's fish the ids of their identities, and places the fragments between them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mmfish.geometry.assignment import solve_assignment
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.midlines import compute_lengths, compute_midlines
from mmfish.tracking.reidentify.identities import Identities
from mmfish.tracking.reidentify.segments import Segment

# A fragment is within reach of an identity that it is this near to. Chosen empirically.
REACH_DISTANCE, REACH_SPEED = 0.7, 4.0  # body lengths, plus body lengths per second of the gap
MAX_REACH_SECONDS = 1.5


class _Detection(NamedTuple):
    segment: int
    position: int
    center: complex


class Relabeler:
    def __init__(
        self,
        segments: list[Segment],
        identities: Identities,
        counts: Sequence[int | None],
        sequence: SequenceInfo,
    ) -> None:
        self._segments, self._identities, self._sequence = segments, identities, sequence
        self._counts, self._position = counts, 0
        # By label: its segments that have not started, its arena, and its latest detection.
        self._upcoming: dict[int, deque[int]] = defaultdict(deque)
        self._arena_labels: dict[int, dict[int, None]] = defaultdict(dict)
        self._latest: dict[int, _Detection] = {}
        self._probabilities: dict[int, float] = {}  # of the label's latest identified segment
        self._track_ids: dict[int, int] = {}
        for index in np.flatnonzero(identities.labels >= 0).tolist():
            self._upcoming[int(identities.labels[index])].append(index)
            self._arena_labels[segments[index].arena][int(identities.labels[index])] = None

    def relabel_frame(self, frame: FrameDetections, indices: np.ndarray) -> FrameDetections:
        """Return the next frame with new ids. `indices` are the (N,) segments of its fish."""
        midlines = compute_midlines(frame.fish, self._sequence.shape)
        centers, labels = midlines.mean(axis=1), self._identities.labels[indices]
        is_reached = labels >= 0
        if not is_reached.all():
            lengths = np.nan_to_num(compute_lengths(midlines), nan=self._sequence.reference_length)
            self._place_fragments(indices, centers, lengths, labels, is_reached)
        rows, confidences = np.flatnonzero(labels >= 0), {}
        track_ids = np.zeros(len(labels), int)
        for row in rows:
            label, index = int(labels[row]), int(indices[row])
            track_id = track_ids[row] = self._track_ids.setdefault(label, len(self._track_ids) + 1)
            latest = self._latest.get(label)
            if latest and latest.segment != index:
                confidences[track_id] = self._rate_link(
                    label, latest.segment, index, is_reached[row]
                )
            if self._upcoming[label] and self._upcoming[label][0] == index:
                self._upcoming[label].popleft()
                self._probabilities[label] = self._identities.probabilities[index]
            self._latest[label] = _Detection(index, self._position, centers[row])
        self._position += 1
        rows = rows[track_ids[rows].argsort()]
        return replace(
            frame,
            fish=replace(frame.fish, track_ids=track_ids)[rows],
            appearance_features=frame.appearance_features[rows],
            link_confidences=confidences,
        )

    def _rate_link(self, label: int, previous: int, index: int, is_reached: bool) -> float:
        """Combine the tracker's confidence with that of the identified segments on both sides."""
        segment, identities = self._segments[index], self._identities
        tracked = segment.confidence if segment.previous == previous else 0.0
        upcoming = self._upcoming[label]
        if identities.tracklets[previous] == identities.tracklets[index]:
            return tracked
        if not (is_reached and upcoming):
            return tracked if is_reached else 0.0
        identified = min(self._probabilities.get(label, 1), identities.probabilities[upcoming[0]])
        return max(float(identified), tracked)

    def _place_fragments(
        self,
        indices: np.ndarray,
        centers: np.ndarray,
        lengths: np.ndarray,
        labels: np.ndarray,
        is_reached: np.ndarray,
    ) -> None:
        """Fill in `labels` from the absent identities that were or will be nearby."""
        frame_rate, present = self._sequence.count_frames(1.0), set(labels.tolist())
        arenas = np.array([self._segments[index].arena for index in indices])
        for arena in np.unique(arenas[labels < 0]).tolist():
            rows = np.flatnonzero((labels < 0) & (arenas == arena))
            absent = [label for label in self._arena_labels[arena] if label not in present]
            margins = np.zeros((len(rows), len(absent)))
            is_continued = np.zeros(margins.shape, bool)
            for column, label in enumerate(absent):
                anchors = [self._segments[index] for index in islice(self._upcoming[label], 1)]
                points = [(anchor.first, anchor.first_center) for anchor in anchors]
                if latest := self._latest.get(label):
                    points.append((latest.position, latest.center))
                    is_continued[:, column] = [
                        latest.segment in (index, self._segments[index].previous)
                        for index in indices[rows]
                    ]
                for position, center in points:
                    seconds = abs(position - self._position) / frame_rate
                    if seconds <= MAX_REACH_SECONDS:
                        distances = np.abs(centers[rows] - center) / lengths[rows]
                        reach = REACH_DISTANCE + REACH_SPEED * seconds
                        margin = (reach - distances) / reach**2
                        margins[:, column] = np.maximum(margins[:, column], margin)
            # With a known count, no detection is lost: it takes any absent identity.
            scores = margins + 0.2 * is_continued + (1e-3 if self._counts[arena] else 0)
            for row, column in zip(*solve_assignment(scores), strict=True):
                labels[rows[row]], is_reached[rows[row]] = absent[column], margins[row, column] > 0
