"""The confidence of the links with which a track crosses a gap or a crossing."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.midlines import compute_lengths, compute_midlines

# A link below it is doubtful. Chosen with `benchmarks/track_identities.py`.
MIN_LINK_CONFIDENCE = 0.99
# A link is a jump if it exceeds both. A larva's startle is as fast, but over a shorter distance.
JUMP_DISTANCE, JUMP_SPEED = 1.5, 40.0  # body lengths, and body lengths per second
CUT_FRACTION = 0.3  # of the fish; if so many jump, the others only happen to be near
EXACT_COLUMN_COUNT = 8  # columns whose matchings are enumerated; the time is exponential in it
RIVAL_COUNT = 3  # rows that compete for each of those columns
MAX_LOG_ODDS = 80.0  # keeps a product of EXACT_COLUMN_COUNT odds finite


def get_link_columns(frames: Sequence[FrameDetections]) -> dict[str, np.ndarray]:
    """Return "link_confidence" (NaN without a link), "doubtful_link" and "jump" per detection."""
    rows = [(frame, track_id) for frame in frames for track_id in frame.fish.track_ids.tolist()]
    confidences = np.array([frame.link_confidences.get(key, np.nan) for frame, key in rows], float)
    return {
        "link_confidence": confidences,
        "doubtful_link": confidences < MIN_LINK_CONFIDENCE,
        "jump": np.array([key in frame.jumped_track_ids for frame, key in rows], bool),
    }


def mark_jumps(
    frames: Iterable[FrameDetections], sequence: SequenceInfo
) -> Iterator[FrameDetections]:
    """Set `jumped_track_ids` for the links that no fish can swim, as at a cut in the video."""
    recent: deque[FrameDetections] = deque(maxlen=sequence.count_frames(1.0))

    def is_jump(frame: FrameDetections, track_id: int) -> bool:
        previous = next((item for item in recent if track_id in item.fish.track_ids), None)
        if previous is None or not sequence.has_times:
            return False
        pair = [(item.fish, item.fish.track_ids == track_id) for item in (previous, frame)]
        boxes = np.vstack([fish.boxes[rows] for fish, rows in pair])
        if (boxes[:, :2].max(axis=0) < boxes[:, 2:].min(axis=0)).all():  # they overlap
            return False
        before, after = (compute_midlines(fish[rows], sequence.shape) for fish, rows in pair)
        lengths = np.nan_to_num(compute_lengths(np.vstack([before, after])), nan=0)
        distance = abs(after.mean() - before.mean()) / (lengths.max() or sequence.reference_length)
        return distance > max(JUMP_DISTANCE, JUMP_SPEED * (frame.time - previous.time))

    for frame in frames:
        jumped = tuple(track_id for track_id in frame.link_confidences if is_jump(frame, track_id))
        if len(jumped) > 1 and len(jumped) >= CUT_FRACTION * len(frame.fish):
            jumped = tuple(frame.link_confidences)
        recent.appendleft(frame)
        yield replace(frame, jumped_track_ids=jumped)


def compute_match_probabilities(log_odds: np.ndarray, row: int) -> np.ndarray:
    """Return the marginal probabilities of one row over all one-to-one partial matchings.

    The sum is exact for the row's best EXACT_COLUMN_COUNT columns and their best rivals.

    Args:
        log_odds: (R, C) of each match, against leaving its row and its column unmatched.
        row: The row whose matches are returned.

    Returns:
        (C,), which sums to the probability that `row` is matched.
    """
    own_odds = np.exp(np.minimum(log_odds[row], MAX_LOG_ODDS, dtype=float))
    columns = np.argsort(-own_odds)[:EXACT_COLUMN_COUNT]
    is_rival = (log_odds[:, columns] > -MAX_LOG_ODDS).any(axis=1)
    is_rival[row] = False
    odds = np.exp(np.minimum(log_odds[is_rival], MAX_LOG_ODDS, dtype=float))
    odds = odds[:, columns] / (1 + np.delete(odds, columns, axis=1).sum(axis=1, keepdims=True))
    shares = odds / (1 + odds.sum(axis=1, keepdims=True))
    rivals = np.unique(np.argsort(-shares, axis=0)[:RIVAL_COUNT])
    # Dynamic programming over the subsets of `columns` that the rivals take.
    subsets, bits = np.arange(2 ** len(columns))[:, None], 2 ** np.arange(len(columns))
    is_taken, totals = subsets & bits > 0, (subsets[:, 0] == 0).astype(float)
    for rival_odds in odds[rivals]:
        totals = totals + (totals[subsets ^ bits] * is_taken) @ rival_odds
    own_odds[columns] *= totals / totals.sum() @ ~is_taken
    return own_odds / (1 + own_odds.sum())
