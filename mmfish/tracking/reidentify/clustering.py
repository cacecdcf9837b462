"""Assigns the tracklets of one arena to identities, the most certain first.

The constants were chosen with `benchmarks/track_identities.py`.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np
from scipy import sparse
from scipy.special import logit

from mmfish.tracking.links import compute_match_probabilities
from mmfish.tracking.reidentify.metric import compute_log_distances, score_log_distances

# A tracklet is decided in the first round whose probability it reaches. The metric is refitted
# between rounds, so each learns from the matches of the earlier ones.
ROUND_THRESHOLDS = (0.99, 0.99, 0.95, 0.8, 0.0)
FULL_WEIGHT_COUNT = 30  # samples beyond which a tracklet is no more reliable
MIN_SAMPLE_COUNT = 5  # from which a tracklet calibrates distances, or may found an identity early
MAX_RIVALS = 64  # the heaviest coexisting tracklets, of which a clique competes with a tracklet
# A best match is another fish beyond this log distance, unless it is a margin nearer than others.
MAX_TYPICAL_DISTANCE, IMPOSTOR_MARGIN = 1.0, 1.0
CLOSED_BIRTH_COST = 8.0  # log odds against one more fish in a scene that none enters
COUNTED_BIRTH_COST = 30.0  # the same when all of a known number of fish have their identity
MIN_RETURN_PROBABILITY = 0.9  # for a fish that enters the scene to get an earlier identity
MIN_LINK_BONUS, MAX_LINK_BONUS = 0.5, 5.0  # log odds for keeping a link of the tracker
MIN_ALTERNATIVE_PROBABILITY = 1e-3
# The fish cannot be told apart below either: the log odds that a typical match has over a pair of
# different fish, and the mean probability of the matches.
MIN_SEPARATION, MIN_MEAN_PROBABILITY = 2.0, 0.8
UNDECIDED, UNPLACED = -1, -2


@dataclass
class Tracklets:
    """Runs of segments that confident links join, as arrays with U rows, sorted by `first`."""

    first: np.ndarray  # stream positions
    last: np.ndarray
    sample_counts: np.ndarray
    previous: np.ndarray  # the index of the tracklet that the tracker put before it, or -1
    confidences: np.ndarray  # of that link

    @property
    def weights(self) -> np.ndarray:
        return np.minimum(self.sample_counts, FULL_WEIGHT_COUNT)


def find_coexisting(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the (2, P) index pairs of the intervals that overlap. `first` must be ascending."""
    counts = np.searchsorted(first, last, "right") - np.arange(len(first)) - 1
    rows = np.repeat(np.arange(len(first)), counts)
    return np.stack([rows, rows + 1 + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]])


class IdentityClusterer:
    """Decides one tracklet at a time, against the identities that no coexisting tracklet has.

    Args:
        tracklets: At least one.
        count: The number of fish, if known.
        is_open: Whether fish enter and leave.

    Attributes:
        labels: (U,) identity index, UNDECIDED, or UNPLACED if no identity is free all along.
        probabilities: (U,) of each label.
    """

    def __init__(self, tracklets: Tracklets, count: int | None, is_open: bool) -> None:
        self._tracklets, self._count, self._is_open = tracklets, count, is_open and not count
        self._weights, size = tracklets.weights, len(tracklets.first)
        self._pairs = find_coexisting(tracklets.first, tracklets.last)
        overlaps = sparse.csr_array(
            (np.ones(self._pairs.shape[1]), tuple(self._pairs)), (size, size)
        )
        overlaps = (overlaps + overlaps.T).tocsr()
        self._neighbors = np.split(overlaps.indices, overlaps.indptr[1:-1])
        self._links: list[list[tuple[int, float]]] = [[] for _ in range(size)]
        for index in np.flatnonzero(tracklets.previous >= 0):
            bonus = np.clip(logit(tracklets.confidences[index]), MIN_LINK_BONUS, MAX_LINK_BONUS)
            self._links[index].append((tracklets.previous[index], bonus))
            self._links[tracklets.previous[index]].append((index, bonus))
        self.labels, self.probabilities = np.full(size, UNDECIDED), np.ones(size)
        self._match_distances = np.full(size, np.nan)  # at the time of the decision
        self._alternatives: dict[int, dict[int, float]] = {}  # probabilities of rejected labels
        self._separation = self._typical = 0.0
        # The fish of the best-seen moment are the first identities.
        changes = np.bincount(tracklets.first, self._weights + 1, tracklets.last.max() + 2)
        changes -= np.bincount(tracklets.last + 1, self._weights + 1)
        self._seed_position = changes.cumsum().argmax()
        seeds = (tracklets.first <= self._seed_position) & (self._seed_position <= tracklets.last)
        self.labels[seeds] = np.arange(seeds.sum())

    @property
    def is_resolved(self) -> bool:
        """Whether appearance tells the fish apart, so that the labels are more than guesses."""
        weights = np.isfinite(self._match_distances) * self._tracklets.sample_counts
        is_confident = weights @ self.probabilities >= MIN_MEAN_PROBABILITY * weights.sum()
        return self._count == 1 or bool(is_confident and self._separation >= MIN_SEPARATION)

    def run_round(self, embeddings: np.ndarray, threshold: float) -> None:
        """Decide the tracklets that reach `threshold`, given their (U, E) projected means."""
        tracklets, is_labeled = self._tracklets, self.labels >= 0
        counts = tracklets.sample_counts
        self._embeddings = embeddings
        self._identity_counts = np.bincount(self.labels[is_labeled], counts[is_labeled])
        self._identity_totals = np.zeros((len(self._identity_counts), embeddings.shape[1]))
        totals = embeddings * counts[:, None]
        np.add.at(self._identity_totals, self.labels[is_labeled], totals[is_labeled])
        undecided = np.flatnonzero(self.labels == UNDECIDED)
        self._calibrate_distances(undecided)
        if threshold:
            order = -counts[undecided]
        else:  # outward from the seeds, so that the tracker's links are passed on
            order = np.abs(tracklets.first[undecided] - self._seed_position)
        for index in undecided[np.argsort(order, kind="stable")]:
            self._decide_tracklet(index, threshold)

    def _calibrate_distances(self, undecided: np.ndarray) -> None:
        """Estimate the distance of a fish to itself, and how rarely others come as close."""
        counts, embeddings = self._tracklets.sample_counts, self._embeddings
        distances = self._match_distances.copy()
        for index in undecided[counts[undecided] >= MIN_SAMPLE_COUNT]:
            distances[index] = self._measure_identities(index).min()
        is_valid = np.isfinite(distances) & (counts >= MIN_SAMPLE_COUNT)
        distances = np.repeat(distances[is_valid], self._weights[is_valid])
        first, second = self._pairs[:, counts[self._pairs].min(axis=0) >= MIN_SAMPLE_COUNT]
        impostors = compute_log_distances(
            embeddings[first], counts[first], embeddings[second], counts[second]
        )
        nearest_impostor = np.quantile(impostors, 0.1) if len(impostors) else 0
        limit = max(MAX_TYPICAL_DISTANCE, nearest_impostor - IMPOSTOR_MARGIN)
        self._typical = min(np.median(distances) if len(distances) else 0, limit)
        weights = np.minimum(self._weights[first], self._weights[second]) / FULL_WEIGHT_COUNT
        likelihoods = np.exp(score_log_distances(impostors, self._typical))
        self._separation = float(np.log((weights.sum() + 0.05) / (weights @ likelihoods + 0.05)))

    def _measure_identities(self, index: int) -> np.ndarray:
        """Return (K,) log distances to the identities; infinite for those of coexisting fish."""
        counts = self._identity_counts
        means = self._identity_totals / np.maximum(counts, 1)[:, None]
        distances = compute_log_distances(
            self._embeddings[index], self._tracklets.sample_counts[index], means, counts
        )
        taken = self.labels[self._neighbors[index]]
        distances[taken[taken >= 0]] = inf
        return distances

    def _score_identities(self, index: int) -> np.ndarray:
        """Return (K,) log odds that a tracklet is each identity, against its being a new one."""
        counts, distances = self._identity_counts, self._measure_identities(index)
        # Few samples are near every identity, so they give no evidence either way.
        evidence = np.minimum(np.minimum(counts, self._weights[index]) / MIN_SAMPLE_COUNT, 1)
        likelihoods = score_log_distances(np.minimum(distances, 99), self._typical)
        log_odds = np.where(distances < inf, evidence * (likelihoods + self._separation), -inf)
        if self._is_open:
            prior = -np.log(len(counts))
        elif self._count:
            prior = COUNTED_BIRTH_COST if len(counts) >= self._count else 0
        else:
            prior = CLOSED_BIRTH_COST
        for other, bonus in self._links[index]:
            if self.labels[other] >= 0:
                log_odds[self.labels[other]] += bonus + max(-prior, 0)
        return log_odds + prior

    def _find_clique(self, index: int) -> np.ndarray:
        """Return `index` and the heaviest set of undecided tracklets that share a frame with it."""
        first, last, rivals = self._tracklets.first, self._tracklets.last, self._neighbors[index]
        rivals = rivals[self.labels[rivals] == UNDECIDED]
        rivals = rivals[np.argsort(-self._weights[rivals], kind="stable")[:MAX_RIVALS]]
        moments = np.maximum(first[np.append(index, rivals)], first[index])[:, None]
        is_present = (first[rivals] <= moments) & (moments <= last[rivals])
        return np.append(
            index, rivals[is_present[(is_present @ (self._weights[rivals] + 1)).argmax()]]
        )

    def _decide_tracklet(self, index: int, threshold: float) -> None:
        log_odds = np.array([self._score_identities(item) for item in self._find_clique(index)])
        probabilities = compute_match_probabilities(log_odds, 0)
        label, identity_count = int(probabilities.argmax()), len(probabilities)
        probability, new_probability = probabilities[label], 1 - probabilities.sum()
        is_linked = any(self.labels[other] == label for other, _ in self._links[index])
        is_guess = self._is_open and not is_linked and probability < MIN_RETURN_PROBABILITY
        can_add = not self._count or identity_count < self._count
        sample_count = self._tracklets.sample_counts[index]
        if probability and not is_guess and (probability > new_probability or not can_add):
            if probability < threshold:
                return
            self._match_distances[index] = self._measure_identities(index)[label]
            # The label is free only if the decisions on the coexisting tracklets were right.
            rivals = (
                self._alternatives.get(other, {}) for other in self._neighbors[index].tolist()
            )
            probability = min(probability, 1 - sum(rival.get(label, 0) for rival in rivals))
        elif threshold and (new_probability < threshold or sample_count < MIN_SAMPLE_COUNT):
            return
        elif not can_add:
            self.labels[index] = UNPLACED
            return
        else:
            label, probability = identity_count, 1.0
            self._identity_counts = np.append(self._identity_counts, 0)
            self._identity_totals = np.pad(self._identity_totals, ((0, 1), (0, 0)))
        self.labels[index], self.probabilities[index] = label, max(probability, 0)
        likely = np.flatnonzero(probabilities > MIN_ALTERNATIVE_PROBABILITY).tolist()
        self._alternatives[index] = {key: probabilities[key] for key in likely if key != label}
        self._identity_counts[label] += sample_count
        self._identity_totals[label] += sample_count * self._embeddings[index]
