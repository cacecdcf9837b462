"""Finds the positions at which something is detected again and again without moving.

Such a spot is dirt, a timestamp or a resting fish. The constants were chosen empirically.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mmfish.tracking.association_model import DETECTION
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.tracklet import Spot, Tracklet

SPOT_RADIUS = 0.2  # body lengths
MAX_AXIS_SINE = 0.35  # between a spot and a tracklet that starts on it
# Detections per frame over the span, or over this time if it is shorter. Passing fish give fewer.
MIN_DETECTION_RATE, MAX_RATE_SECONDS = 0.2, 5.0
MIN_STATIC_SECONDS, MIN_STATIC_COUNT = 0.7, 5  # the time span and detections of a static spot
# An undetected spot is kept this long per MIN_STATIC_COUNT detections, up to the factor.
MEMORY_SECONDS, MAX_MEMORY_FACTOR = 1.5, 40
MIN_SWIMMING_SPEED = 0.5  # body lengths per second
STOPPING_DISTANCE = 1.0  # body lengths within which a fish may come to rest undetected


class SpotMap:
    def __init__(self, sequence: SequenceInfo) -> None:
        self._spots: list[Spot] = []
        self._min_span = sequence.count_frames(MIN_STATIC_SECONDS, MIN_STATIC_COUNT)
        self._memory = sequence.count_frames(MEMORY_SECONDS, MIN_STATIC_COUNT)
        self._max_span = sequence.count_frames(MAX_RATE_SECONDS)
        self._min_speed = MIN_SWIMMING_SPEED / sequence.count_frames(1.0)

    def update_spots(
        self, tracklets: Sequence[Tracklet], is_touching: Sequence[bool], frame: float
    ) -> None:
        """Count the newest detection of each tracklet that has not moved since its start."""
        if new_tracklets := [tracklet for tracklet in tracklets if tracklet.detection_count == 1]:
            self._attach_spots(new_tracklets, frame)
        for tracklet, has_contact in zip(tracklets, is_touching, strict=True):
            if (spot := tracklet.spot) is None:
                continue
            if abs(tracklet.last["center"] - spot.center) > spot.radius:
                tracklet.spot, tracklet.has_moved = None, True
                spot.count -= tracklet.spot_count
            elif not has_contact:
                spot.last_frame, spot.count = frame, spot.count + 1
                tracklet.spot_count += 1

    def is_static(self, tracklet: Tracklet) -> bool:
        spot = tracklet.spot
        if spot is None or spot.count < MIN_STATIC_COUNT:
            return False
        span = spot.last_frame - spot.first_frame
        return span >= self._min_span and spot.count >= MIN_DETECTION_RATE * min(
            span, self._max_span
        )

    def flag_forbidden(self, earlier: Sequence[Tracklet], later: Sequence[Tracklet]) -> np.ndarray:
        """Return (E, S) true where a static tracklet of `later` cannot be the fish of `earlier`.

        That is so if the spot was already there while the fish swam or was elsewhere, or if it is
        beyond the distance in which the swimming fish could have stopped.
        """
        is_forbidden = np.zeros((len(earlier), len(later)), bool)
        spots = {i: item.spot for i, item in enumerate(later) if item.spot and self.is_static(item)}
        if not spots:
            return is_forbidden
        ends: np.ndarray = np.array([tracklet.end for tracklet in earlier], DETECTION)
        lengths = np.exp(ends["log_length"])
        is_swimming = np.abs(ends["velocity"]) > self._min_speed * lengths
        for column, spot in spots.items():
            is_far = np.abs(ends["center"] - spot.center) > STOPPING_DISTANCE * lengths
            is_older = spot.first_frame < ends["frame"] - self._min_span
            # A resting fish seems to move while another passes over it.
            is_visitor = np.array([end.first_spot is not spot for end in earlier], bool)
            is_passing = is_swimming & is_visitor
            is_forbidden[:, column] = np.where(
                is_far, is_older | is_swimming, is_older & is_passing
            )
        return is_forbidden

    def _attach_spots(self, tracklets: list[Tracklet], frame: float) -> None:
        self._spots = [
            spot
            for spot in self._spots
            if frame - spot.last_frame
            <= self._memory * min(np.ceil(spot.count / MIN_STATIC_COUNT), MAX_MEMORY_FACTOR)
        ]
        centers = np.array([spot.center for spot in self._spots], complex)
        directions = np.array([spot.direction for spot in self._spots], complex)
        for tracklet in tracklets:
            center, direction = complex(tracklet.last["center"]), tracklet.last["direction"]
            radius = SPOT_RADIUS * float(np.exp(tracklet.last["log_length"]))
            is_parallel = np.abs((directions * direction.conjugate()).imag) <= MAX_AXIS_SINE
            nearby = np.flatnonzero(is_parallel & (np.abs(centers - center) <= radius))
            if not len(nearby):
                self._spots.append(Spot(center, direction, radius, frame, frame))
            tracklet.spot = tracklet.first_spot = self._spots[nearby[0] if len(nearby) else -1]
