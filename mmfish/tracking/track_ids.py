"""Assigns track ids by linking tracklets.

The id of a tracklet is decided after a delay, when fish that crossed have separated and its
length, appearance and velocity are known. The constants were chosen empirically, on the sequences
of `benchmarks/track_accuracy.py`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmfish.geometry.assignment import solve_assignment
from mmfish.morphometry.contact import compute_contact_fractions
from mmfish.tracking.association_model import DETECTION, AssociationModel
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.frame_linker import FrameLinker
from mmfish.tracking.link_confidence import LinkConfidenceEstimator
from mmfish.tracking.low_score import EXCLUDED_ID, associate_low_score_detections
from mmfish.tracking.midlines import (
    compute_border_distances,
    compute_directions,
    compute_lengths,
    compute_midlines,
)
from mmfish.tracking.motion import compute_interior_costs
from mmfish.tracking.static_spots import SpotMap
from mmfish.tracking.tracklet import Tracklet

DELAY_SECONDS = 1.5  # between a detection and the decision on its id
MAX_LOST_SECONDS = 4.0  # for which an undetected fish keeps its id
ASSIGNMENT_INTERVAL = 5  # frames for which one solution of the assignment is reused
MIN_WEIGHT = 0.1  # of the length and features of a fish that is cut off or touches another
# Log odds that a detection is a true positive.
ISOLATED_LOG_ODDS = 2.0
TOUCHING_LOG_ODDS = 0.5  # false positives concentrate where fish cross
FULL_SCORE_LOG_ODDS = 4.0  # added for a score of 1
LABEL_LOG_ODDS = 100.0  # a label has no score, and is certain
BIRTH_COST = 7.0  # log odds against a new track, beyond motion.BIRTH_DENSITY
MAX_ATTRIBUTE_SCORE = 3.0  # the most log odds that length and appearance add to a link
MIN_ATTRIBUTE_WEIGHT = 4.0  # from which a tracklet's own length and appearance are used
GAP_COST = 1.0  # log odds against a link, per unit of the log of its gap in frames
EVICTION_TOLERANCE = 1.0  # log odds per detection by which a static track must be better to stay


def assign_track_ids(
    frames: Iterable[FrameDetections],
    sequence: SequenceInfo,
    count: int | None = None,
    min_score: float = 0.5,
) -> Iterator[FrameDetections]:
    """Yield the frames with track ids from 1, without the detections that belong to no track.

    The first detection of a track after a gap or a crossing has an entry in `link_confidences`.

    Args:
        count: The number of fish, if known. At most `count` ids are assigned, and none expires.
        min_score: A detection with a lower score can only extend a track.
    """
    assigner = TrackIdAssigner(sequence, count, min_score)
    return associate_low_score_detections(_assign_with_delay(frames, assigner, sequence), sequence)


def get_max_lost_frames(sequence: SequenceInfo) -> int:
    """Return the number of frames without a detection after which a track id expires."""
    return sequence.count_frames(MAX_LOST_SECONDS, minimum=30)


def _assign_with_delay(
    frames: Iterable[FrameDetections], assigner: TrackIdAssigner, sequence: SequenceInfo
) -> Iterator[tuple[FrameDetections, np.ndarray, float]]:
    delay = sequence.count_frames(DELAY_SECONDS, minimum=20)
    for frame in frames:
        assigner.push_frame(frame)
        if len(assigner) > delay:
            yield assigner.pop_frame()
    if len(assigner) < delay:  # a shorter sequence cannot accumulate the usual evidence
        assigner.max_birth_cost = ISOLATED_LOG_ODDS * len(assigner) / 2
    while len(assigner):
        yield assigner.pop_frame()


class _QueuedFrame(NamedTuple):
    detections: FrameDetections
    midlines: np.ndarray
    position: float  # the time in frames, with those that the video skips
    is_high_score: np.ndarray
    tracklets: list[Tracklet]  # of the high-score detections


class TrackIdAssigner:
    """A queue of frames. Every frame in the queue is evidence for the ids of the oldest."""

    def __init__(self, sequence: SequenceInfo, count: int | None, min_score: float) -> None:
        self.sequence = sequence
        self.max_birth_cost = np.inf  # the most log odds that a new track requires
        self.assignment_interval = ASSIGNMENT_INTERVAL
        self._count, self._min_score = count, min_score
        self._model = AssociationModel()
        self._linker = FrameLinker(self._model)
        self._spots = SpotMap(sequence)
        self._confidences = LinkConfidenceEstimator(self._model, self._spots, sequence, bool(count))
        self._queue: deque[_QueuedFrame] = deque()
        self._active: list[Tracklet] = []  # of the newest frame
        self._latest_by_id: dict[int, Tracklet] = {}
        self._unassigned: list[Tracklet] = []
        self._predecessors: dict[Tracklet, Tracklet] = {}  # a false positive maps to itself
        self._assignment_age = ASSIGNMENT_INTERVAL
        self._last_id = 0

    def __len__(self) -> int:
        return len(self._queue)

    def push_frame(self, frame: FrameDetections) -> None:
        """Extend the tracklets with the detections of the next frame."""
        midlines = compute_midlines(frame.fish, self.sequence.shape)
        is_high_score = ~(frame.fish.scores < self._min_score)
        detections, log_odds, is_touching = self._build_detections(frame, midlines, is_high_score)
        previous_indices = self._linker.link_detections(detections, frame.size).tolist()
        for index in set(range(len(self._active))).difference(previous_indices):
            self._active[index].is_active = False
        self._active = [
            self._start_tracklet() if index < 0 else self._active[index]
            for index in previous_indices
        ]
        for tracklet, detection, value in zip(self._active, detections, log_odds, strict=True):
            tracklet.add_detection(detection, value)
        position = frame.time / self.sequence.frame_interval + self._linker.skipped_frames
        self._spots.update_spots(self._active, is_touching, position)
        self._queue.append(_QueuedFrame(frame, midlines, position, is_high_score, self._active))

    def pop_frame(self) -> tuple[FrameDetections, np.ndarray, float]:
        """Return the oldest frame with track ids (or negative), its midlines and its position."""
        frame, midlines, position, is_high_score, tracklets = self._queue.popleft()
        self._assignment_age += 1
        confidences = {}
        if unassigned := [tracklet for tracklet in tracklets if tracklet.track_id < 0]:
            confidences = self._assign_ids(unassigned, position, frame.size)
        for tracklet in tracklets:
            tracklet.pop_detection()
        track_ids = np.full(len(midlines), -1)
        track_ids[is_high_score] = [
            EXCLUDED_ID if item.track_id < 0 and self._spots.is_static(item) else item.track_id
            for item in tracklets
        ]
        fish = replace(frame.fish, track_ids=track_ids)
        return replace(frame, fish=fish, link_confidences=confidences), midlines, position

    def _start_tracklet(self) -> Tracklet:
        self._unassigned.append(Tracklet())
        return self._unassigned[-1]

    def _build_detections(
        self, frame: FrameDetections, midlines: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, list[float], list[bool]]:
        """Return the masked fish's DETECTION records, log odds of a true positive, and contacts."""
        midlines = midlines[mask]
        lengths = compute_lengths(midlines)
        lengths[np.isnan(lengths)] = self.sequence.reference_length
        contact_fractions = compute_contact_fractions(midlines, lengths)
        is_inside = (compute_border_distances(midlines[:, [0, -1]], frame.size) >= 0).all(axis=1)
        weights = np.where(is_inside, (1 - contact_fractions) ** 4, 0)
        detections = np.zeros(len(midlines), DETECTION)
        detections["frame"] = frame.time / self.sequence.frame_interval
        detections["center"] = midlines.mean(axis=1)
        detections["velocity"] = np.nan
        detections["direction"] = compute_directions(midlines)
        detections["log_length"] = np.log(lengths)
        detections["weight"] = np.maximum(weights, MIN_WEIGHT)
        detections["species"] = frame.fish.categories[mask]
        detections["features"] = frame.appearance_features[mask]
        margins = (frame.fish.scores[mask] - self._min_score) / max(1 - self._min_score, 0.1)
        log_odds = np.where(contact_fractions > 0, TOUCHING_LOG_ODDS, ISOLATED_LOG_ODDS)
        log_odds += FULL_SCORE_LOG_ODDS * np.minimum(margins, 1)
        log_odds[np.isnan(log_odds)] = LABEL_LOG_ODDS
        return detections, log_odds.tolist(), (contact_fractions > 0).tolist()

    def _assign_ids(
        self, tracklets: list[Tracklet], position: float, image_size: tuple[int, int]
    ) -> dict[int, float]:
        """Give ids to the tracklets of one frame, and return the confidences of their links."""
        if self._count is None:
            expiry = position - get_max_lost_frames(self.sequence)
            self._latest_by_id = {
                track_id: tracklet
                for track_id, tracklet in self._latest_by_id.items()
                if tracklet.last["frame"] >= expiry
            }
        if self._assignment_age >= self.assignment_interval:
            self._solve_links(image_size)
        links: dict[Tracklet, Tracklet | None] = {}
        evictions: dict[int, float] = {}
        tracklets.sort(key=lambda tracklet: (self._spots.is_static(tracklet), -tracklet.log_odds))
        for tracklet in tracklets:
            predecessor = self._predecessors.get(tracklet)
            if predecessor is tracklet:
                continue
            if predecessor and self._can_continue(predecessor, tracklet):
                tracklet.track_id = predecessor.track_id
            elif self._last_id != self._count:
                tracklet.track_id = self._last_id = self._last_id + 1
                predecessor = None
            elif predecessor := self._find_lost_track(tracklet, image_size):
                tracklet.track_id = predecessor.track_id
            elif self._evict_static_track(tracklet):
                evictions[tracklet.track_id] = 0.0
            else:
                continue
            links[tracklet], self._latest_by_id[tracklet.track_id] = predecessor, tracklet
        confidences = self._confidences.add_links(
            links, self._predecessors, self._unassigned, self._latest_by_id, image_size
        )
        for tracklet, predecessor in links.items():
            if predecessor:
                tracklet.continue_track(predecessor)
        return confidences | evictions

    def _can_continue(self, end: Tracklet, start: Tracklet) -> bool:
        """Return whether `end` ends its track, which `start` may join if it is static."""
        if self._latest_by_id.get(end.track_id) is not end:
            return False
        anchor = self._confidences.get_anchor(end.track_id)
        return not self._spots.flag_forbidden([anchor], [start]).any()

    def _evict_static_track(self, tracklet: Tracklet) -> bool:
        """Give a swimming fish the id of a track that has never moved, if there is one."""
        holders = [
            holder
            for holder in self._latest_by_id.values()
            if not holder.has_moved
            and self._spots.is_static(holder)
            and holder.mean_log_odds < tracklet.mean_log_odds + EVICTION_TOLERANCE
        ]
        if not (holders and tracklet.has_moved):
            return False
        holder = min(holders, key=lambda holder: holder.mean_log_odds)
        tracklet.track_id, holder.track_id = holder.track_id, -1
        self._predecessors[holder] = holder
        self._unassigned.append(holder)
        return True

    def _solve_links(self, image_size: tuple[int, int]) -> None:
        """Solve a linear assignment of tracklet ends to starts.

        A link avoids the birth cost; a diagonal entry rejects the tracklet as a false positive.
        """
        self._unassigned = starts = [
            tracklet
            for tracklet in dict.fromkeys(self._unassigned)
            if tracklet.track_id < 0 and tracklet.pending
        ]
        ends = starts + [end for end in self._latest_by_id.values() if not end.is_active]
        motion_scores, attribute_scores = self._score_links(ends, starts, image_size)
        records = np.array([tracklet.start for tracklet in starts], DETECTION)
        birth_costs = self._linker.mean_link_score + BIRTH_COST
        birth_costs += compute_interior_costs(records, image_size)
        birth_costs = np.minimum(birth_costs, self.max_birth_cost)
        rejection_scores = birth_costs - [tracklet.log_odds for tracklet in starts]
        links = _select_links(motion_scores, attribute_scores, rejection_scores)
        # An occluded tracklet has unreliable attributes, so it uses those of its predecessor.
        sources = list(range(len(ends)))
        for end, start in links[links[:, 1].argsort()]:
            if ends[start].weight < min(MIN_ATTRIBUTE_WEIGHT, ends[sources[end]].weight):
                sources[start] = sources[end]
        links = _select_links(motion_scores, attribute_scores[sources], rejection_scores)
        self._predecessors = {starts[start]: ends[end] for end, start in links}
        self._assignment_age = 0

    def _find_lost_track(self, tracklet: Tracklet, image_size: tuple[int, int]) -> Tracklet | None:
        """Return the most likely inactive track, for when all `count` ids are in use."""
        linked = set(self._predecessors.values())
        lost = [end for end in self._latest_by_id.values() if not (end.is_active or end in linked)]
        lost = [end for end in lost if self._can_continue(end, tracklet)]
        scores = np.add(*self._score_links(lost, [tracklet], image_size))[:, 0]
        return lost[scores.argmax()] if np.isfinite(scores).any() else None

    def _score_links(
        self, earlier: list[Tracklet], later: list[Tracklet], image_size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (E, S) log odds from motion, and those from length, appearance and species."""
        all_ends: np.ndarray = np.array([tracklet.end for tracklet in earlier], DETECTION)
        all_starts: np.ndarray = np.array([tracklet.start for tracklet in later], DETECTION)
        motion_scores = np.full((len(earlier), len(later)), -np.inf, np.float32)
        attribute_scores = np.zeros_like(motion_scores)
        for rows, columns in self._model.iter_neighborhoods(all_ends, all_starts):
            ends, starts, block = all_ends[rows], all_starts[columns], np.ix_(rows, columns)
            gaps = starts["frame"] - ends["frame"][:, None]
            scores = self._model.score_motion(ends, starts, image_size)
            scores -= GAP_COST * np.log(gaps.clip(1))
            interior_costs = compute_interior_costs(starts, image_size)
            scores += BIRTH_COST + np.where(scores > 0, interior_costs, 0)
            motion_scores[block] = np.where(gaps > 0, scores, -np.inf)
            attribute_scores[block] = self._model.score_attributes(ends, starts)
        motion_scores[self._spots.flag_forbidden(earlier, later)] = -np.inf
        return motion_scores, attribute_scores


def _select_links(
    motion_scores: np.ndarray, attribute_scores: np.ndarray, rejection_scores: np.ndarray
) -> np.ndarray:
    """Return (P, 2) end and start indices; equal indices mark a false positive."""
    # Attributes only rank the candidates. Many fish look alike, so they cannot justify a link.
    best_scores = attribute_scores.max(axis=0, where=motion_scores > 0, initial=MAX_ATTRIBUTE_SCORE)
    scores = motion_scores + np.minimum(attribute_scores - best_scores, 0) + MAX_ATTRIBUTE_SCORE
    np.fill_diagonal(scores, rejection_scores)
    return np.transpose(solve_assignment(scores))
