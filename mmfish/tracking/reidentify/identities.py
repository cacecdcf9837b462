"""From the segments of a whole clip to the identity of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.links import MIN_LINK_CONFIDENCE
from mmfish.tracking.reidentify.clustering import (
    FULL_WEIGHT_COUNT,
    MIN_SAMPLE_COUNT,
    ROUND_THRESHOLDS,
    IdentityClusterer,
    Tracklets,
    find_coexisting,
)
from mmfish.tracking.reidentify.descriptors import DESCRIPTOR_SIZE
from mmfish.tracking.reidentify.metric import compute_log_distances, fit_projection
from mmfish.tracking.reidentify.segments import Segment, SegmentCollector

# Chosen with `benchmarks/track_identities.py`.
MAX_FRAGMENT_SECONDS, MAX_FRAGMENT_SAMPLES = 0.5, 2  # too little to identify; placed by position
MAX_PAIRS = 5000  # of coexisting tracklets, from which the metric is fitted
MIN_CLOSED_OCCUPANCY = 0.8  # the mean number of tracks over its 90th percentile
MAX_CLOSED_BORDER_RATE = 0.2  # starts and ends at the border, per track


@dataclass
class Identities:
    """A row per segment."""

    labels: np.ndarray  # from 0; negative for a fragment, which has no identity of its own
    probabilities: np.ndarray
    tracklets: np.ndarray  # the first segment of the run that confident links join it to
    unresolved_arenas: list[int]  # whose fish cannot be told apart, and keep the tracker's ids


def identify_segments(
    collector: SegmentCollector, counts: Sequence[int | None], sequence: SequenceInfo
) -> Identities:
    """Cluster the segments of each arena. `counts` has each arena's number of fish, if known."""
    segments = collector.segments
    tracks = _find_roots(segments, np.ones(len(segments), bool))
    is_joined = np.array([segment.confidence >= MIN_LINK_CONFIDENCE for segment in segments])
    table = _TrackletTable(segments, _find_roots(segments, is_joined))
    if (projection := table.fit_metric(collector, table.roots)) is not None:
        is_joined &= ~_flag_contradictions(table, projection)
        table = _TrackletTable(segments, _find_roots(segments, is_joined))

    is_long = table.last - table.first >= sequence.count_frames(MAX_FRAGMENT_SECONDS)
    is_solid = is_long | (table.counts > MAX_FRAGMENT_SAMPLES)
    is_solid |= ~np.isin(tracks[table.roots], tracks[table.roots[is_solid]])
    clusterers = []
    for arena in np.unique(table.arenas).tolist():
        rows = np.flatnonzero(is_solid & (table.arenas == arena))
        is_open = _is_open(segments, tracks, arena)
        clusterers.append(
            (arena, rows, IdentityClusterer(table.select_rows(rows), counts[arena], is_open))
        )

    labels, probabilities = np.full(len(table.roots), -1), np.zeros(len(table.roots))
    for threshold in ROUND_THRESHOLDS:
        groups = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
        projection = table.fit_metric(collector, groups)
        embeddings = table.means[:, :1] * 0 if projection is None else table.means @ projection
        for arena, rows, clusterer in clusterers:
            clusterer.run_round(embeddings[rows], threshold)
            unique_labels = clusterer.labels * len(counts) + arena
            labels[rows] = np.where(clusterer.labels < 0, -1, unique_labels)
            probabilities[rows] = clusterer.probabilities

    labels = labels[table.rows]
    unresolved = [arena for arena, _, clusterer in clusterers if not clusterer.is_resolved]
    is_kept = np.isin([segment.arena for segment in segments], unresolved)
    labels = np.where(is_kept, labels.max() + 1 + tracks, labels)
    tracklets = np.where(is_kept, tracks, table.roots[table.rows])
    track_counts = np.bincount([segments[root].arena for root in np.unique(tracks)])
    unresolved = [arena for arena in unresolved if track_counts[arena] > 1]
    return Identities(labels, probabilities[table.rows], tracklets, unresolved)


class _TrackletTable:
    """The sums over the segments that share a root, with a row per root in order of time."""

    def __init__(self, segments: list[Segment], segment_roots: np.ndarray) -> None:
        self.segments = segments
        self.roots, self.rows = np.unique(segment_roots, return_inverse=True)
        self.first = np.array([segments[root].first for root in self.roots])
        self.arenas = np.array([segments[root].arena for root in self.roots])
        self.last, self.counts = np.zeros((2, len(self.roots)), int)
        self.totals = np.zeros((len(self.roots), DESCRIPTOR_SIZE))
        for row, segment in zip(self.rows, segments, strict=True):
            self.last[row] = segment.last
            self.counts[row] += segment.sample_count
            self.totals[row] += segment.total
        self.means = self.totals / np.maximum(self.counts, 1)[:, None]
        rows = np.flatnonzero(self.counts >= MIN_SAMPLE_COUNT)
        pairs = rows[find_coexisting(self.first[rows], self.last[rows])]
        pairs = pairs[:, self.arenas[pairs[0]] == self.arenas[pairs[1]]]
        self.pairs = pairs[:, :: pairs.shape[1] // MAX_PAIRS + 1]  # of different fish

    def fit_metric(self, collector: SegmentCollector, groups: np.ndarray) -> np.ndarray | None:
        """Fit the projection, if any tracklets coexist. Rows of one of `groups` are one fish."""
        if not self.pairs.size:
            return None
        keys, indices = np.unique(groups, return_inverse=True)
        totals = np.zeros((len(keys), DESCRIPTOR_SIZE))
        np.add.at(totals, indices, self.totals)
        weights = np.minimum(self.counts[self.pairs].min(axis=0), FULL_WEIGHT_COUNT)
        differences = (
            np.subtract(*self.means[self.pairs]) * np.sqrt(weights / weights.mean())[:, None]
        )
        return fit_projection(collector, totals, np.bincount(indices, self.counts), differences)

    def select_rows(self, rows: np.ndarray) -> Tracklets:
        """Return `rows`, with the tracker's links passed over the other rows."""
        indices = {row: index for index, row in enumerate(rows.tolist())}
        previous, confidences = np.full(len(rows), -1), np.ones(len(rows))
        for index, row in enumerate(rows):
            while previous[index] < 0 and (root := self.segments[self.roots[row]]).previous >= 0:
                row = self.rows[root.previous]
                previous[index] = indices.get(row, -1)
                confidences[index] = min(confidences[index], root.confidence)
        return Tracklets(
            self.first[rows], self.last[rows], self.counts[rows], previous, confidences
        )


def _find_roots(segments: list[Segment], is_joined: np.ndarray) -> np.ndarray:
    """Return the first segment of each segment's run, given the links that are kept."""
    roots = np.arange(len(segments))
    for index, segment in enumerate(segments):
        if is_joined[index] and segment.previous >= 0:
            roots[index] = roots[segment.previous]
    return roots


def _flag_contradictions(table: _TrackletTable, projection: np.ndarray) -> np.ndarray:
    """Return (S,) true for the links across which appearance changes as between two fish."""
    segments, (first, second) = table.segments, table.pairs
    means, counts = table.means @ projection, table.counts
    impostors = compute_log_distances(means[first], counts[first], means[second], counts[second])
    limit = np.quantile(impostors, 0.1)
    is_contradicted = np.zeros(len(segments), bool)
    latest: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by row: a mean and its sample count
    for index, (row, segment) in enumerate(zip(table.rows, segments, strict=True)):
        if segment.sample_count >= MIN_SAMPLE_COUNT:
            current = (
                segment.total @ projection / segment.sample_count,
                np.array(segment.sample_count),
            )
            is_contradicted[index] = (
                compute_log_distances(*current, *latest.get(row, current)) > limit
            )
            latest[row] = current
    return is_contradicted


def _is_open(segments: list[Segment], tracks: np.ndarray, arena: int) -> bool:
    """Return whether fish enter and leave: tracks end at the border, or their number varies."""
    ends = dict(zip(tracks.tolist(), segments, strict=True))
    spans = [(segments[root], end) for root, end in ends.items() if end.arena == arena]
    first, last = np.array([(start.first, end.last) for start, end in spans]).T
    border_count = sum(
        (start.starts_at_border and start.first > first.min())
        + (end.ends_at_border and end.last < last.max())
        for start, end in spans
    )
    counts = (np.bincount(first, minlength=last.max() + 2) - np.bincount(last + 1)).cumsum()
    counts = counts[counts > 0]
    if counts.mean() < MIN_CLOSED_OCCUPANCY * np.quantile(counts, 0.9):
        return True
    return border_count > max(MAX_CLOSED_BORDER_RATE * len(spans), 1)
