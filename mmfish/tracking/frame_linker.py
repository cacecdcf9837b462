"""Frame-to-frame association that keeps only unambiguous links.

The constants were chosen empirically, on the sequences of `benchmarks/track_accuracy.py`.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from mmfish.geometry.assignment import solve_assignment
from mmfish.tracking.association_model import DETECTION, LAGS, AssociationModel, RunningMean

MIN_MARGIN = 6.0  # log odds by which a link must exceed every competing link
AMBIGUITY_RADIUS = 0.6  # body lengths within which an unmatched detection makes a link ambiguous
UNMATCHED_FRAMES = 2  # for which a fish that has disappeared does so
MIN_VELOCITY_DISPLACEMENT = 0.25  # body lengths over which a velocity is measured
MAX_VELOCITY_FRAMES = 8
NOISE_UPDATE_INTERVAL = 5  # frames
MAX_STEP_FRAMES = 3.5  # a longer time step ends all tracklets
# A cut in the video, with regular timestamps across it, is taken to omit this many frames.
CUT_FRAMES = 64
MAX_CUT_SCORE, CUT_COST = 4.0, 6.0  # log odds for a cut per fish, and against it once
# It is a startle instead if this fraction of the fish has one clear predecessor within reach.
MIN_STARTLED_FRACTION, STARTLE_DISTANCE = 0.75, 1.2  # body lengths


class FrameLinker:
    def __init__(self, model: AssociationModel) -> None:
        self._model, self._frame_count = model, 0
        self.skipped_frames = 0  # the estimated total that the timestamps omit
        self._histories = np.zeros((0, LAGS[-1]), DETECTION)  # a row per fish, newest first
        self._link_scores = RunningMean()
        self._unmatched_centers: deque[np.ndarray] = deque(maxlen=UNMATCHED_FRAMES)

    @property
    def mean_link_score(self) -> float:
        return float(self._link_scores.estimate_mean(MIN_MARGIN))

    def link_detections(self, current: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
        """Match (N,) DETECTION records to the previous frame, and fill in their velocities.

        `skipped_frames` is added to their "frame".

        Returns:
            (N,) index of each detection in the previous frame; -1 if unmatched or ambiguous.
        """
        previous = self._histories[:, 0]
        current["frame"] += self.skipped_frames
        scores = self._model.score_motion(previous, current, image_size)
        rows, columns = solve_assignment(scores)
        if self._is_cut(previous, current, scores[rows, columns]):
            current["frame"] += CUT_FRAMES
            self.skipped_frames += CUT_FRAMES
        if scores.size and current["frame"][0] - previous["frame"][0] > MAX_STEP_FRAMES:
            previous, scores, rows, columns = previous[:0], scores[:0], rows[:0], columns[:0]
        histories = np.zeros((len(current), LAGS[-1] + 1), DETECTION)
        histories["frame"] = np.nan
        histories[columns, 1:] = self._histories[rows]
        recent = histories[:, 1 : MAX_VELOCITY_FRAMES + 1]
        current["velocity"] = _estimate_velocities(current, recent)
        histories[:, 0], self._histories = current, histories[:, :-1]
        self._frame_count += 1
        if self._frame_count < LAGS[-1] or self._frame_count % NOISE_UPDATE_INTERVAL == 0:
            self._model.update_noise(current[columns], histories[columns[:, None], LAGS])

        link_scores = scores[rows, columns]
        self._link_scores.add_samples(link_scores)
        scores[rows, columns] = -np.inf
        competing_scores = np.maximum(
            scores[rows].max(axis=1, initial=0), scores[:, columns].max(axis=0, initial=0)
        )
        # One detection can cover two fish, and drift from one to the other.
        self._unmatched_centers.append(np.delete(previous["center"], rows))
        unmatched = np.concatenate(
            [*self._unmatched_centers, np.delete(current["center"], columns)]
        )
        clearances = np.abs(current["center"][columns, None] - unmatched).min(1, initial=np.inf)
        is_certain = link_scores > competing_scores + MIN_MARGIN
        is_certain &= clearances > AMBIGUITY_RADIUS * np.exp(current["log_length"][columns])
        previous_indices = np.full(len(current), -1)
        previous_indices[columns[is_certain]] = rows[is_certain]
        return previous_indices

    def _is_cut(self, previous: np.ndarray, current: np.ndarray, link_scores: np.ndarray) -> bool:
        """Return whether the fish are where the previous frame does not explain."""
        expected_score = min(MAX_CUT_SCORE, self.mean_link_score - MIN_MARGIN / 2)
        if link_scores.sum() + CUT_COST >= expected_score * min(len(previous), len(current)):
            return False
        distances = np.abs(current["center"][:, None] - previous["center"])
        nearest, second = np.sort(distances / np.exp(previous["log_length"]), axis=1).T[:2]
        is_startled = (nearest < STARTLE_DISTANCE) & (second > 2 * nearest)
        return bool(is_startled.mean() < MIN_STARTLED_FRACTION)


def _estimate_velocities(current: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Use the shortest lag with MIN_VELOCITY_DISPLACEMENT, so that slow fish average more noise."""
    gaps = current["frame"][:, None] - history["frame"]
    offsets = current["center"][:, None] - history["center"]
    is_far = np.abs(offsets) > MIN_VELOCITY_DISPLACEMENT * np.exp(current["log_length"])[:, None]
    lags = np.cumprod(np.isfinite(gaps) & ~is_far, axis=1).sum(axis=1)
    indices = np.arange(len(current)), np.minimum(lags, np.isfinite(gaps).sum(axis=1) - 1)
    return offsets[indices] * (1 / np.maximum(gaps[indices], 0.2))
