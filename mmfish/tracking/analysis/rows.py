"""The rows of one track, as the analyses receive them."""

from __future__ import annotations

import numpy as np

ROW = np.dtype(
    [
        ("frame", int),
        ("position", int),  # of the frame among all frames of the run
        ("time", float),  # seconds, or the frame index if the sequence has no times
        ("duration", float),  # of the frame, in the unit of `time`
        ("center", complex),
        ("length", float),  # the body length in pixels; never NaN
        ("speed_px", float),
        ("speed_mm", float),
        ("speed_bl", float),
        ("wall_distance_px", float),
        ("wall_distance_mm", float),
        ("doubtful_link", bool),
        ("jump", bool),
    ]
)


def apply_hysteresis(is_on: np.ndarray, is_off: np.ndarray, initial: bool) -> np.ndarray:
    """Return `initial` and the state after each of N rows. A row with neither input keeps it."""
    states = np.append(initial, is_on)
    is_decisive = np.append(True, is_on | is_off)
    return states[np.maximum.accumulate(np.where(is_decisive, np.arange(len(states)), 0))]


def flag_onsets(states: np.ndarray) -> np.ndarray:
    """Return (N,) true where the output of `apply_hysteresis` changes to true."""
    return states[1:] & ~states[:-1]
