"""Scores tracks with motmetrics, and runs the ByteTrack of Roboflow's `trackers` on detections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import motmetrics
import numpy as np
from scipy.optimize import linear_sum_assignment

from mmfish.geometry.points import compute_spans
from mmfish.structures import Fish

# Maps T labeled and P predicted fish to (T, P) distances. A pair below 1 may be matched.
Distance = Callable[[Fish, Fish], np.ndarray]


def compute_box_distances(ground_truth: Fish, predictions: Fish) -> np.ndarray:
    """Return distances that are below 1 at an IoU above 0.5, as in MOTChallenge."""
    boxes, other_boxes = ground_truth.boxes[:, None], predictions.boxes
    sides = np.minimum(boxes[..., 2:], other_boxes[:, 2:]) - np.maximum(
        boxes[..., :2], other_boxes[:, :2]
    )
    intersections = sides.clip(0).prod(axis=2)
    areas = [(box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (boxes, other_boxes)]
    return 2 * (1 - intersections / (sum(areas) - intersections))


def make_keypoint_distance(span_fraction: float = 0.5, pixels: float = 0) -> Distance:
    """Match keypoint centroids within `pixels`, or else `span_fraction` of the longer span."""

    def compute_distances(ground_truth: Fish, predictions: Fish) -> np.ndarray:
        offsets = np.nanmean(predictions.keypoints - ground_truth.keypoints[:, None], axis=2)
        lengths = np.fmax(
            compute_spans(ground_truth.keypoints)[:, None], compute_spans(predictions.keypoints)
        )
        return np.linalg.norm(offsets, axis=2) / (pixels or span_fraction * lengths)

    return compute_distances


class Score(NamedTuple):
    idf1: float
    switches: int
    misses: int
    false_positives: int

    def __str__(self) -> str:
        return "IDF1 {:.4f}, {} switches, {} misses, {} false".format(*self)


def score_tracks(
    ground_truth: Sequence[Fish], predictions: Sequence[Fish], distance_function: Distance
) -> Score:
    """Compute MOT metrics. Unmatched predictions inside a crowd box are ignored."""
    events = motmetrics.MOTAccumulator(auto_id=True)
    for labels, fish in zip(ground_truth, predictions, strict=True):
        crowds, labels = labels.boxes[labels.crowd], labels[~labels.crowd & labels.labeled.any(1)]
        distances = distance_function(labels, fish)
        rows, columns = linear_sum_assignment(np.fmin(distances, 1))
        centers = np.nanmean(fish.keypoints, axis=1)[:, None]
        is_kept = ~((centers >= crowds[:, :2]) & (centers <= crowds[:, 2:])).all(axis=2).any(axis=1)
        is_kept[columns[distances[rows, columns] < 1]] = True
        events.update(
            labels.track_ids,
            fish.track_ids[is_kept],
            np.where(distances < 1, distances, np.nan)[:, is_kept],
        )
    names = ["idf1", "num_switches", "num_misses", "num_false_positives"]
    idf1, *counts = motmetrics.metrics.create().compute(events, metrics=names).iloc[0]
    return Score(idf1, *map(int, counts))


def run_bytetrack(
    predictions: Sequence[Fish], fps: float, padding: float = 0, **settings: float
) -> list[Fish]:
    """Track with ByteTrack. `padding` widens each box by that fraction of its longer side."""
    import supervision
    from trackers import ByteTrackTracker

    tracker, tracked = ByteTrackTracker(frame_rate=fps, **settings), []
    for fish in predictions:
        sides = (fish.boxes[:, 2:] - fish.boxes[:, :2]).max(axis=1)
        boxes = fish.boxes + np.outer(padding * sides, [-1, -1, 1, 1])
        rows = {"row": np.arange(len(fish))}
        result = tracker.update(supervision.Detections(boxes, confidence=fish.scores, data=rows))
        identified = replace(fish[result.data.get("row", [])], track_ids=result.tracker_id)
        tracked.append(identified[identified.track_ids >= 0])
    return tracked
