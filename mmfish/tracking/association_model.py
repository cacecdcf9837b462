"""Log odds that two detections are the same fish, from motion, length, appearance and species.

The noise of each cue is estimated online, so nothing is configured for a frame rate, a species or
a camera. Distances are in body lengths and times in frames. The constants were chosen empirically,
on the sequences of `benchmarks/track_accuracy.py`.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mmfish.tracking.appearance import FEATURE_SIZE, compute_cosine_distances
from mmfish.tracking.motion import score_headings, score_positions

DETECTION = np.dtype(
    [
        ("frame", float),  # the time, in median frame intervals
        ("center", complex),
        ("velocity", complex),  # pixels per frame; NaN until the second detection
        ("direction", complex),  # 0 if unknown
        ("log_length", float),
        ("weight", float),  # of the length and features; 1 for one unoccluded detection
        ("species", int),
        ("features", np.float32, FEATURE_SIZE),
    ]
)
LAGS = np.array([1, 2, 4, 8, 16, 32])  # frame offsets at which the motion noise is estimated

SPECIES_MISMATCH_COST = 3.0  # log odds
SYSTEMATIC_LENGTH_VARIANCE = 0.1  # the fraction of the length variance that averaging keeps
LENGTH_DEGREES_OF_FREEDOM = 8  # of the Student's t distribution of log length differences
MAX_LENGTH_COST = 8.0  # log odds; a fish that turns toward the camera is foreshortened
MAX_APPEARANCE_SCORE = 5.0  # the largest absolute log odds from one detection's features
APPEARANCE_WEIGHT = 3.0  # multiplies that for the mean features of a long tracklet
MAX_DENSE_COUNT = 250  # more starts than this are scored per grid cell
CELL_SIZE = 4  # body lengths
MEAN_WINDOW = 2000  # the effective sample count of a running mean


class RunningMean:
    """An exponentially weighted mean of arrays of a given shape. NaN is a missing value."""

    def __init__(self, *shape: int) -> None:
        self.sums, self.counts = np.zeros(shape), np.zeros(shape)

    def add_samples(self, samples: np.ndarray) -> None:
        is_finite, decay = np.isfinite(samples), 1 - min(len(samples) / MEAN_WINDOW, 0.1)
        self.sums = decay * self.sums + np.where(is_finite, samples, 0).sum(axis=0)
        self.counts = decay * self.counts + is_finite.sum(axis=0)

    def estimate_mean(self, prior: np.ndarray | float, prior_count: float = 3) -> np.ndarray:
        return (self.sums + prior_count * prior) / (self.counts + prior_count)


class AssociationModel:
    def __init__(self) -> None:
        # Per lag: the prediction error, the displacement and the heading change.
        self._log_motion_errors = RunningMean(3, len(LAGS))
        # For the same fish and for different fish: the output of `_compute_differences`.
        self._differences = RunningMean(2, 3)
        self._features = RunningMean(FEATURE_SIZE)
        self._refresh_parameters()

    def update_noise(self, current: np.ndarray, history: np.ndarray) -> None:
        """Learn from (N,) detections and the (N, LAGS) earlier ones; a missing frame is NaN."""
        with np.errstate(invalid="ignore"):
            gaps = current["frame"][:, None] - history["frame"]
            offsets = current["center"][:, None] - history["center"]
            lengths = np.exp(current["log_length"])[:, None]
            # Squaring makes the angle invariant to a swap of head and tail.
            angles = np.angle((current["direction"][:, None] * history["direction"].conj()) ** 2)
            errors = [(offsets - history["velocity"] * gaps) / lengths, offsets / lengths]
            log_errors = np.log(np.abs(np.stack([*errors, angles / 2], axis=1)) + 0.01)
        self._log_motion_errors.add_samples(np.where(np.isnan(gaps)[:, None], np.nan, log_errors))
        is_clear = current["weight"] == 1
        self._features.add_samples(current["features"][is_clear & current["features"].any(axis=1)])
        is_valid = np.isfinite(gaps[:, 3]) & is_clear & (history["weight"][:, 3] == 1)
        if is_valid.any():
            differences = self._compute_differences(current[is_valid], history[is_valid, 3])
            is_same = np.eye(len(differences), dtype=bool)
            others = differences[~is_same].mean(axis=0) if len(is_same) > 1 else np.full(3, np.nan)
            samples = np.stack(np.broadcast_arrays(differences[is_same], others), axis=1)
            self._differences.add_samples(samples)
        self._refresh_parameters()

    def iter_neighborhoods(
        self, ends: np.ndarray, starts: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of the ends in range of a grid cell, and of the starts inside it."""
        if len(starts) <= MAX_DENSE_COUNT:
            yield np.arange(len(ends)), np.arange(len(starts))
            return
        cell_size = CELL_SIZE * np.exp(np.median(starts["log_length"]))
        cells = np.round(starts["center"] / cell_size)
        gaps = starts["frame"].max() - ends["frame"]
        displacements = np.interp(gaps, LAGS, self._motion_errors[1])
        radii = cell_size / np.sqrt(2) + (2 + 2 * displacements) * np.exp(ends["log_length"])
        for cell in np.unique(cells):
            is_near = np.abs(ends["center"] - cell * cell_size) < radii
            yield np.flatnonzero(is_near), np.flatnonzero(cells == cell)

    def score_motion(
        self, ends: np.ndarray, starts: np.ndarray, image_size: tuple[int, int]
    ) -> np.ndarray:
        """Return (E, S) log odds that each start continues each end, against a new fish."""
        gaps = np.maximum(starts["frame"] - ends["frame"][:, None], 0.2)
        # Beyond the longest lag, errors grow as in a random walk.
        growth = np.sqrt(np.maximum(gaps / LAGS[-1], 1))
        prediction_errors, displacements, angles = (
            growth * np.interp(gaps, LAGS, errors) for errors in self._motion_errors
        )
        scores = score_positions(ends, starts, gaps, prediction_errors, displacements, image_size)
        rotations = starts["direction"] * ends["direction"].conj()[:, None]
        return scores + score_headings(rotations, angles)

    def score_attributes(self, ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Return (E, S) additional log odds from length, appearance and species."""
        weights = np.minimum(ends["weight"][:, None], starts["weight"])
        same_scale, other_scale = self._length_scales
        same_scale = 0.01 + same_scale * np.sqrt(SYSTEMATIC_LENGTH_VARIANCE + 1 / weights)
        other_scale = np.hypot(max(other_scale, 0.05), same_scale)
        differences = ends["log_length"][:, None] - starts["log_length"]
        degrees = LENGTH_DEGREES_OF_FREEDOM
        length_scores = np.log(other_scale / same_scale) + (degrees + 1) / 2 * (
            np.log1p((differences / other_scale) ** 2 / degrees)
            - np.log1p((differences / same_scale) ** 2 / degrees)
        )
        margins = self._appearance_threshold - self._compute_log_distances(ends, starts)
        appearance_scores = np.nan_to_num(self._appearance_slope * margins)
        appearance_scores = appearance_scores.clip(-MAX_APPEARANCE_SCORE, MAX_APPEARANCE_SCORE)
        is_mismatch = ends["species"][:, None] != starts["species"]
        return (
            length_scores.clip(-MAX_LENGTH_COST)
            + appearance_scores * APPEARANCE_WEIGHT * weights / (weights + 2)
            - np.where(is_mismatch, SPECIES_MISMATCH_COST, 0)
        )

    def _refresh_parameters(self) -> None:
        prior, log_errors = np.log([0.3, 0.5, 0.3]), []
        statistics = self._log_motion_errors
        for sums, counts in zip(statistics.sums.T, statistics.counts.T, strict=True):
            log_errors.append((sums + 3 * prior) / (counts + 3))
            prior = log_errors[-1] + np.log(2)  # twice the error at half the lag
        self._motion_errors = np.exp(np.maximum.accumulate(log_errors)).T
        self._mean_features = self._features.estimate_mean(0, 1e-6).astype(np.float32)
        same, others = self._differences.estimate_mean(np.array([[-3, 0, 1], [-2, 0, 1]]))
        self._length_scales = 2 * np.exp([same[0], others[0]])
        variance = max(same[2] - same[1] ** 2, 0.5)
        self._appearance_slope = max(others[1] - same[1], 0) / variance
        self._appearance_threshold = (others[1] + same[1]) / 2

    def _compute_differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return (M, N, 3): log length difference, log feature distance, and its square."""
        lengths = np.log(np.abs(first["log_length"][:, None] - second["log_length"]) + 0.003)
        distances = self._compute_log_distances(first, second)
        return np.stack([lengths, distances, distances**2], axis=-1)

    def _compute_log_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = first["features"], second["features"]
        distances = compute_cosine_distances(first, second, self._mean_features)
        has_features = first.any(axis=1)[:, None] & second.any(axis=1)
        return np.where(has_features, np.log(distances + 0.005), np.nan)
