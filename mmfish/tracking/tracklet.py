"""A tracklet: detections in consecutive frames that unambiguous links connect."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from mmfish.tracking.association_model import DETECTION

# Chosen empirically, on the sequences of `benchmarks/track_accuracy.py`.
MAX_ATTRIBUTE_WEIGHT = 100  # the effective sample count of the mean length and features
VELOCITY_WARMUP_FRAMES = 4  # after which the velocity no longer depends on an ambiguous link
DIRECTION_DECAY = 0.8  # per frame
# A tracklet with this weight, or this many detections, is more than a fragment of a crossing.
MIN_RELIABLE_WEIGHT, MIN_RELIABLE_COUNT = 2.0, 6

Endpoint = tuple[Any, ...]  # the fields of a DETECTION record


@dataclass(eq=False)
class Spot:
    """A position at which tracklets start, with the detections that stay within `radius`."""

    center: complex
    direction: complex
    radius: float
    first_frame: float
    last_frame: float
    count: int = 0  # of the detections that touch no other


class Tracklet:
    def __init__(self) -> None:
        self.track_id = -1
        self.is_active = True  # it has a detection in the newest frame
        self.detection_count, self.mean_log_odds = 0, 0.0
        self.first_spot: Spot | None = None
        self.spot: Spot | None = None  # `first_spot` until the tracklet leaves it
        self.spot_count = 0  # its part of the count of `spot`
        self.has_moved = False  # also true if an earlier tracklet of its track has
        self.pending: deque[tuple[np.void, float]] = deque()  # not yet output, with log odds
        self.log_odds = 0.0  # that the pending detections are true positives
        self.last: np.void = np.zeros(1, DETECTION)[0]
        self.weight, self._log_length, self._features = 0.0, 0.0, self.last["features"]
        self._own_weight = 0.0  # without the weight of predecessors
        self._direction_sum = 0j  # exponentially weighted, so a brief head-tail swap is outvoted
        self._endpoints: tuple[Endpoint, Endpoint] | None = None

    def add_detection(self, detection: np.void, log_odds: float) -> None:
        self.pending.append((detection, log_odds))
        self.last, self.log_odds = detection, self.log_odds + log_odds
        self.detection_count += 1
        self.mean_log_odds += (log_odds - self.mean_log_odds) / self.detection_count
        self._direction_sum = DIRECTION_DECAY * self._direction_sum + detection["direction"]
        self._own_weight += detection["weight"]
        self._merge_attributes(detection["weight"], detection["log_length"], detection["features"])

    def pop_detection(self) -> None:
        self.log_odds -= self.pending.popleft()[1]
        self._endpoints = None

    def continue_track(self, predecessor: Tracklet) -> None:
        """Take over the track id and the accumulated state of `predecessor`."""
        self.track_id = predecessor.track_id
        self.has_moved |= predecessor.has_moved or predecessor.spot is not self.first_spot
        self._merge_attributes(predecessor.weight, predecessor._log_length, predecessor._features)
        self._direction_sum += DIRECTION_DECAY ** len(self.pending) * predecessor._direction_sum
        if np.isnan(self.last["velocity"]):
            self.last["velocity"] = predecessor.last["velocity"]

    @property
    def is_reliable(self) -> bool:
        return self._own_weight >= MIN_RELIABLE_WEIGHT or self.detection_count >= MIN_RELIABLE_COUNT

    @property
    def start(self) -> Endpoint:
        return self._get_endpoints()[0]

    @property
    def end(self) -> Endpoint:
        return self._get_endpoints()[1]

    def _get_endpoints(self) -> tuple[Endpoint, Endpoint]:
        if self._endpoints is None:
            first = [record for record, _ in islice(self.pending, 3 * VELOCITY_WARMUP_FRAMES)]
            first = first or [self.last]
            velocity = first[: VELOCITY_WARMUP_FRAMES + 1][-1]["velocity"]
            direction_sum = sum(record["direction"] for record in first)
            self._endpoints = (
                self._build_endpoint(first[0], velocity, direction_sum),
                self._build_endpoint(self.last, self.last["velocity"], self._direction_sum),
            )
        return self._endpoints

    def _build_endpoint(
        self, detection: np.void, velocity: complex, direction_sum: complex
    ) -> Endpoint:
        direction = detection["direction"]
        if (direction * direction_sum.conjugate()).real <= 0:
            direction = -direction
        attributes = self._log_length, self.weight, detection["species"], self._features
        return detection["frame"], detection["center"], velocity, direction, *attributes

    def _merge_attributes(self, weight: float, log_length: float, features: np.ndarray) -> None:
        fraction = float(weight / (self.weight + weight))
        self._log_length += fraction * (log_length - self._log_length)
        self._features = self._features + fraction * (features - self._features)
        self.weight = min(self.weight + weight, MAX_ATTRIBUTE_WEIGHT)
        self._endpoints = None
