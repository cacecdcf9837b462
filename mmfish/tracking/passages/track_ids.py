"""Assigns the track ids of a stream of frames, from the flow through overlapping windows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mmfish.geometry.points import to_complex
from mmfish.geometry.upright import compute_duplicate_ious
from mmfish.structures import Fish
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.midlines import compute_border_distances
from mmfish.tracking.passages.flow import find_paths
from mmfish.tracking.passages.steps import NODE, Steps, estimate_velocities, list_steps
from mmfish.tracking.track_ids import get_max_lost_frames

COMMIT_SECONDS, LOOKAHEAD_SECONDS = 12.0, 6.0  # a window's decided part, and its evidence beyond
BORDER_MARGIN = 0.1  # body lengths from the image border within which a box may enter or leave
# The log odds of a detection at `min_score`, their increase per unit of score, and their limit.
THRESHOLD_EVIDENCE, EVIDENCE_SLOPE, MAX_EVIDENCE = 2.5, 15.0, 7.5
DUPLICATE_WEIGHT = 4.0  # log odds lost per unit of IoU with a better detection of the species
LABEL_EVIDENCE = 200.0  # a label has no score, and outweighs any start and end
MARGIN_WEIGHT = 2.0  # log odds of a link per unit of cost by which it beats its alternative


class _Assignment(NamedTuple):
    track_id: int
    row: int  # the detection, in the frame's fish
    species: int | None  # set if the detection is that of another fish, which hides this one
    confidence: float  # of the link to the previous frame; NaN if that is unambiguous


def assign_passage_ids(
    frames: Iterable[FrameDetections], sequence: SequenceInfo, min_score: float
) -> Iterator[FrameDetections]:
    """Yield the frames with track ids from 1, without the detections that belong to no track.

    A fish that another one hides gets a copy of that one's detection, with a score of 0.
    """
    linker, window = _WindowLinker(sequence, min_score), []
    commit_count = sequence.count_frames(COMMIT_SECONDS, minimum=60)
    window_size = commit_count + sequence.count_frames(LOOKAHEAD_SECONDS, minimum=40)
    for frame in frames:
        window.append(frame)
        if len(window) == window_size:
            yield from linker.link_window(window, commit_count)
            del window[:commit_count]
    if window:
        yield from linker.link_window(window, len(window))


class _WindowLinker:
    def __init__(self, sequence: SequenceInfo, min_score: float) -> None:
        self._sequence, self._min_score = sequence, min_score
        self._position = self._last_id = 0
        # The last decided node of each path that continues, with the path's species, and its id.
        self._carried, self._carried_ids = np.zeros(0, NODE), list[int]()

    def link_window(
        self, window: list[FrameDetections], commit_count: int
    ) -> list[FrameDetections]:
        """Return the first `commit_count` frames with their ids."""
        start, self._position = self._position, self._position + commit_count
        assignments: dict[int, list[_Assignment]] = defaultdict(list)
        nodes = self._build_nodes(window, start)
        if len(nodes):
            nodes = np.concatenate([self._carried, nodes])
            is_open = nodes["position"] == np.array([[0], [start + len(window) - 1]])
            steps = list_steps(nodes, get_max_lost_frames(self._sequence))
            steps = Steps(*(values[steps.targets >= len(self._carried)] for values in steps))
            paths = list(find_paths(nodes, steps, is_open, len(self._carried)))
            for position, assignment in self._commit_paths(nodes, steps, paths):
                assignments[position].append(assignment)
        return [
            _apply_assignments(frame, sorted(assignments[position], key=lambda item: item.track_id))
            for position, frame in enumerate(window[:commit_count], start)
        ]

    def _build_nodes(self, window: list[FrameDetections], start: int) -> np.ndarray:
        fish, counts = Fish.concatenate([f.fish for f in window]), [len(f.fish) for f in window]
        nodes = np.zeros(len(fish), NODE)
        if not len(fish):
            return nodes
        corners = to_complex(fish.boxes.reshape(-1, 2, 2))
        nodes["position"] = np.repeat(start + np.arange(len(window)), counts)
        nodes["frame"] = np.repeat([f.time for f in window], counts) / self._sequence.frame_interval
        nodes["row"] = np.concatenate([np.arange(count) for count in counts])
        nodes["center"], nodes["species"] = corners.mean(axis=1), fish.categories
        # The border shortens a box, so none counts as shorter than the median.
        lengths = np.abs(corners[:, 1] - corners[:, 0])
        nodes["length"] = lengths.clip(np.median(lengths) or self._sequence.reference_length)
        distances = compute_border_distances(corners, window[0].size).min(axis=1)
        nodes["is_at_border"] = distances < BORDER_MARGIN * nodes["length"]
        evidence = THRESHOLD_EVIDENCE + EVIDENCE_SLOPE * (fish.scores - self._min_score)
        ious = [
            compute_duplicate_ious(f.fish.boxes, f.fish.scores, f.fish.categories) for f in window
        ]
        evidence = evidence.clip(0, MAX_EVIDENCE) - DUPLICATE_WEIGHT * np.concatenate(ious)
        nodes["evidence"] = np.nan_to_num(evidence, nan=LABEL_EVIDENCE)
        nodes["velocity"] = estimate_velocities(nodes)
        path = nodes["center"] + np.multiply.outer([0, 1], nodes["velocity"])
        nodes["is_inbound"] = np.less(*compute_border_distances(path, window[0].size))
        return nodes

    def _commit_paths(
        self, nodes: np.ndarray, steps: Steps, paths: list[tuple[int, np.ndarray]]
    ) -> list[tuple[int, _Assignment]]:
        """Return the frame position and assignment of each decided node; carry the open paths."""
        carried_count, positions = len(self._carried), nodes["position"]
        paths.sort(key=lambda item: item[1][0])
        owners, path_counts = np.full(len(nodes), -1), np.zeros(len(nodes), int)
        for index, (species, path) in enumerate(paths):
            owners[path[(owners[path] < 0) | (nodes["species"][path] == species)]] = index
            path_counts[path] += 1
        confidences = _estimate_confidences(steps, [path for _, path in paths], path_counts)
        committed, carried = [], []
        for index, (species, path) in enumerate(paths):
            decided = path[positions[path] < self._position]
            if path[0] < carried_count:
                track_id = self._carried_ids[path[0]]
            elif len(decided) and nodes["evidence"][path].max() >= THRESHOLD_EVIDENCE:
                track_id = self._last_id = self._last_id + 1
            else:
                continue
            for node, confidence in zip(decided.tolist(), confidences[index], strict=False):
                if node >= carried_count:
                    hidden_species = None if owners[node] == index else species
                    assignment = _Assignment(
                        track_id, nodes["row"][node], hidden_species, confidence
                    )
                    committed.append((positions[node], assignment))
            if len(decided) < len(path):
                carried.append((decided[-1], track_id, species))
        indices, track_ids, species_codes = np.array(sorted(carried), int).reshape(-1, 3).T
        self._carried, self._carried_ids = nodes[indices], track_ids.tolist()
        self._carried["species"] = species_codes
        return committed


def _estimate_confidences(
    steps: Steps, paths: list[np.ndarray], path_counts: np.ndarray
) -> list[np.ndarray]:
    """Return the probability of the step into each node of each path; NaN without an alternative.

    The alternatives exchange the targets of two steps, or the fish that shared the step's source.
    """
    costs: dict[int, dict[int, float]] = defaultdict(dict)  # by source and target
    for source, target, cost in zip(*(values.tolist() for values in steps), strict=True):
        costs[source][target] = cost
    predecessors = {b: a for path in paths for a, b in pairwise(path.tolist())}

    def estimate_confidence(source: int, target: int) -> float:
        if path_counts[source] > path_counts[target]:
            return 1 / path_counts[source]
        margins = [
            cost + costs[rival][target] - costs[source][target] - costs[rival][other]
            for other, cost in costs[source].items()
            if other != target
            and (rival := predecessors.get(other, source)) != source
            and target in costs[rival]
        ]
        return expit(MARGIN_WEIGHT * min(margins)) if margins else np.nan

    return [
        np.array([np.nan, *(estimate_confidence(a, b) for a, b in pairwise(path.tolist()))])
        for path in paths
    ]


def _apply_assignments(frame: FrameDetections, assignments: list[_Assignment]) -> FrameDetections:
    rows = np.array([assignment.row for assignment in assignments], int)
    fish, confidences = frame.fish[rows], {}
    for index, (track_id, _, species, confidence) in enumerate(assignments):
        fish.track_ids[index] = track_id
        if species is not None:
            fish.scores[index], fish.categories[index] = 0, species
        if confidence >= 0:
            confidences[track_id] = float(confidence)
    features = frame.appearance_features[rows]
    return replace(frame, fish=fish, appearance_features=features, link_confidences=confidences)
