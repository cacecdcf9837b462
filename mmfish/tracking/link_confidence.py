"""Estimates the probability that a link joins detections of the same fish.

Inside a crossing, short tracklets can be chained in many ways that end with the same identities.
So a link is judged by the reliable tracklets on both sides of it: its confidence is the marginal
probability of their match, over all matchings of the reliable tracklets nearby. The constants were
chosen with `benchmarks/track_identities.py`.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from math import inf, prod

import numpy as np

from mmfish.tracking.association_model import DETECTION, AssociationModel
from mmfish.tracking.frame_detections import SequenceInfo
from mmfish.tracking.links import compute_match_probabilities
from mmfish.tracking.motion import BIRTH_DENSITY, compute_interior_costs
from mmfish.tracking.static_spots import SpotMap
from mmfish.tracking.tracklet import Endpoint, Tracklet

MAX_BRIDGE_SECONDS = 0.7  # of unreliable tracklets that are skipped on each side of a link
HISTORY_SECONDS = 8.0  # for which a decided link still competes with new ones
BORDER_BIRTH_COST = 3.0  # log odds against a new fish at the border
COUNTED_BIRTH_COST = 30.0  # the same anywhere, if the number of fish is known
# The motion model is mixed with a uniform position. That weight grows with the square of the gap,
# from the minimum to the maximum at MIXING_SECONDS.
MIN_UNIFORM_WEIGHT, MAX_UNIFORM_WEIGHT, MIXING_SECONDS = 0.003, 0.5, 2.0
DEFAULT_AREA = 400.0  # square body lengths, of an image of unknown size
# Length and appearance drift, so their log odds are scaled, and halved again after this time.
ATTRIBUTE_WEIGHT, DRIFT_SECONDS = 0.5, 0.5


class LinkConfidenceEstimator:
    def __init__(
        self, model: AssociationModel, spots: SpotMap, sequence: SequenceInfo, is_counted: bool
    ) -> None:
        self._model, self._spots, self._is_counted = model, spots, is_counted
        self._frame_rate = sequence.count_frames(1.0)
        self._max_bridge = sequence.count_frames(MAX_BRIDGE_SECONDS)
        self._anchors: dict[int, Tracklet] = {}  # by track id, its last reliable tracklet
        # Recent reliable tracklets, with the anchor that each replaced, and its own start.
        self._history: dict[Tracklet, tuple[Tracklet | None, Endpoint]] = {}
        self._cache: dict[tuple[Tracklet, Tracklet], float] = {}  # by anchor and target

    def get_anchor(self, track_id: int) -> Tracklet:
        """Return the last reliable tracklet of a track."""
        return self._anchors[track_id]

    def add_links(
        self,
        links: Mapping[Tracklet, Tracklet | None],
        plan: Mapping[Tracklet, Tracklet],
        upcoming: list[Tracklet],
        live_ids: Container[int],
        image_size: tuple[int, int],
    ) -> dict[int, float]:
        """Record the tracklets that get their ids in one frame.

        Args:
            links: Each tracklet with its predecessor, or None if it starts a track.
            plan: The intended predecessors of `upcoming`; a false positive maps to itself.
            upcoming: The tracklets that had no id before this frame.
            live_ids: The track ids that have not expired.
            image_size: Width and height.

        Returns:
            The confidence of each link, by track id.
        """
        if not links:
            return {}
        now = next(iter(links)).start[0]
        self._anchors = {key: item for key, item in self._anchors.items() if key in live_ids}
        self._history = {
            tracklet: entry
            for tracklet, entry in self._history.items()
            if now - entry[1][0] < HISTORY_SECONDS * self._frame_rate
        }
        successors = {end: start for start, end in plan.items() if end is not start}
        targets = {}
        for tracklet in filter(links.get, links):
            target = tracklet
            while not target.is_reliable and target in successors:
                if successors[target].start[0] > now + self._max_bridge:
                    break
                target = successors[target]
            targets[tracklet.track_id] = target
        upcoming = [item for item in upcoming if item.track_id < 0 or item in links]
        upcoming = [item for item in upcoming if item.is_reliable and plan.get(item) is not item]
        # The links of one crossing share their anchor and target, and so their confidence.
        keys = {key: (self._anchors[key], target) for key, target in targets.items()}
        self._cache = {pair: value for pair, value in self._cache.items() if pair[1].pending}
        if missing := {key: pair[1] for key, pair in keys.items() if pair not in self._cache}:
            for key, value in self._match_targets(missing, upcoming, image_size).items():
                self._cache[keys[key]] = value
        confidences = {key: self._cache[pair] for key, pair in keys.items()}
        for tracklet, predecessor in links.items():
            anchor = self._anchors.get(tracklet.track_id) if predecessor else None
            if not anchor or tracklet.is_reliable or now - anchor.last["frame"] > self._max_bridge:
                self._anchors[tracklet.track_id] = tracklet
                self._history[tracklet] = anchor, tracklet.start
        return confidences

    def _match_targets(
        self, targets: dict[int, Tracklet], upcoming: list[Tracklet], image_size: tuple[int, int]
    ) -> dict[int, float]:
        anchors = [self._anchors[track_id] for track_id in targets]
        earliest = min(anchor.last["frame"] for anchor in anchors)
        history = {key: entry for key, entry in self._history.items() if entry[1][0] > earliest}
        starts = {item: item.start for item in [*targets.values(), *upcoming]}
        starts |= {tracklet: start for tracklet, (_, start) in history.items()}
        ends = [*anchors, *self._anchors.values(), *(end for end, _ in history.values()), *starts]
        earlier = [end for end in dict.fromkeys(ends) if end and not end.is_active]
        log_odds = self._score_links(earlier, starts, image_size)
        return {
            track_id: float(compute_match_probabilities(log_odds, index)[index])
            for index, track_id in enumerate(targets)
        }

    def _score_links(
        self, earlier: list[Tracklet], later: dict[Tracklet, Endpoint], image_size: tuple[int, int]
    ) -> np.ndarray:
        """Return (E, S) log odds against a new fish, which are wider than those of the tracker."""
        ends: np.ndarray = np.array([tracklet.end for tracklet in earlier], DETECTION)
        starts: np.ndarray = np.array(list(later.values()), DETECTION)
        seconds = (starts["frame"] - ends["frame"][:, None]) / self._frame_rate
        weights = MAX_UNIFORM_WEIGHT * (seconds / MIXING_SECONDS) ** 2
        weights = weights.clip(MIN_UNIFORM_WEIGHT, MAX_UNIFORM_WEIGHT)
        area = prod(image_size) / np.exp(2 * np.median(starts["log_length"])) or DEFAULT_AREA
        log_odds = np.logaddexp(
            self._model.score_motion(ends, starts, image_size),
            np.log(weights / area / BIRTH_DENSITY),
        )
        attribute_weights = ATTRIBUTE_WEIGHT / (1 + np.abs(seconds) / DRIFT_SECONDS)
        log_odds += attribute_weights * self._model.score_attributes(ends, starts)
        if self._is_counted:
            log_odds += COUNTED_BIRTH_COST
        else:
            log_odds += BORDER_BIRTH_COST + compute_interior_costs(starts, image_size)
        log_odds[(seconds <= 0) | self._spots.flag_forbidden(earlier, list(later))] = -inf
        return log_odds
