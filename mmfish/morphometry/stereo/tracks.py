"""Links stereo measurements into 3D tracks, and gives each track one length and speed."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from mmfish.geometry.assignment import solve_assignment
from mmfish.geometry.points import to_complex
from mmfish.morphometry.flags import is_excluded, parse_flags
from mmfish.morphometry.stereo.reconstruction import PIXEL_COLUMNS
from mmfish.morphometry.stereo.stitching import stitch_tracks

if TYPE_CHECKING:
    import pandas as pd

# Distances are in body lengths. All values were chosen empirically.
_MAX_GAP_S = 1.0  # a track ends if its fish is not seen for longer
_GATE, _GATE_GROWTH_PER_S = 0.35, 1.5  # around the predicted position
_NEW_TRACK_SPEED = 4.0  # per second; widens the gate while the velocity is unknown
_VELOCITY_GAIN = 0.3
_GAP_COST_PER_S = 0.5  # prefers the track that was seen last
_UNRELIABLE_COST = 0.3  # prefers a fish that both views confirm to a duplicate detection
# Before a fish starts a track, it continues a lost one that was near and has about its length.
_MAX_REJOIN_DISTANCE, _MAX_REJOIN_LENGTH_DIFFERENCE = 1.5, 0.15
_LENGTH_HISTORY_FRAMES = 60
MIN_TRACK_FRAMES = 5
_STRAIGHT_FRACTION = 0.5  # of a track's frames; a model underestimates the bend in the others
_SPEED_INTERVAL_S = 0.25  # long enough that the noise in range does not add to the speed
_MAD_TO_SD = 1.4826  # of a normal distribution
_CORRELATION_TIME_S = 0.25  # of the errors of consecutive frames
# The fraction of a frame's error that is the same in all frames of a fish, because a model places
# the snout and the tail of one fish in the same way. From the benchmark on rendered clips.
_SYSTEMATIC_FRACTION = 0.6

SUMMARIZED_COLUMNS = (
    *("length_mm", "length_sd_mm", "range_mm", "body_angle_deg", "reprojection_error_px"),
    *("x_mm", "y_mm", "z_mm", "score", "length_px", *PIXEL_COLUMNS[:6], "right_x_px", "right_y_px"),
)
TRACK_COLUMNS = (
    *("image", "track_id", "species", "frame", "time_s", "first_frame", "last_frame", "frames"),
    *("measured_frames", "length_mm", "length_sd_mm", "range_mm", "body_angle_deg"),
    *("reprojection_error_px", "speed_mm_s", "length_kind", "later_track_ids", "flags"),
)


@dataclass
class _Track:
    id: int
    time: float
    position: np.ndarray  # (2, 2, 2) side, end, xy
    velocity: np.ndarray  # (2, 1, 2) per second
    has_velocity: bool = False
    lengths_mm: deque[float] = field(default_factory=lambda: deque(maxlen=_LENGTH_HISTORY_FRAMES))

    def move_to(self, time: float, position: np.ndarray) -> None:
        """Update the state. Without a right view in `position`, the disparity is kept."""
        if np.isnan(position[1]).any():
            position = self.position + position[0] - self.position[0]
        displacement = (position - self.position).mean(axis=1, keepdims=True)
        gain = _VELOCITY_GAIN if self.has_velocity else 1
        self.velocity += gain * (displacement / max(time - self.time, 1e-3) - self.velocity)
        self.time, self.position, self.has_velocity = time, position, True


class StereoTracker:
    """Tracks the head and tail in both views at once.

    These 8 coordinates determine the 3D pose, and unlike range their noise is uniform.
    """

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._track_count = 0

    def update(
        self, time: float, positions: np.ndarray, lengths_mm: np.ndarray, is_reliable: np.ndarray
    ) -> list[int | None]:
        """Return the track id of each fish of the next frame.

        Args:
            time: In seconds.
            positions: (N, 2, 2, 2) pixels by side and end; NaN in a view that lacks the fish.
            lengths_mm: (N,).
            is_reliable: (N,) true for an unflagged fish. The others start no track, and only their
                left view is used.
        """
        tracks = self._tracks = [t for t in self._tracks if time - t.time <= _MAX_GAP_S]
        positions = positions.copy()
        positions[~is_reliable, 1] = np.nan
        matches = _assign_tracks(tracks, _compute_gains(tracks, time, positions, is_reliable))
        is_new = is_reliable & ~np.isin(np.arange(len(positions)), list(matches))
        matched_ids = {track.id for track in matches.values()}
        if is_new.any() and (lost := [track for track in tracks if track.id not in matched_ids]):
            gains = _compute_rejoin_gains(lost, time, positions, lengths_mm)
            matches |= _assign_tracks(lost, gains * is_new)
        for index, track in matches.items():
            track.move_to(time, positions[index])
        for index in np.flatnonzero(is_reliable).tolist():
            if index not in matches:
                self._track_count += 1
                matches[index] = _Track(
                    self._track_count, time, positions[index], np.zeros((2, 1, 2))
                )
                tracks.append(matches[index])
            matches[index].lengths_mm.append(lengths_mm[index])
        return [matches[index].id if index in matches else None for index in range(len(positions))]


def _assign_tracks(tracks: list[_Track], gains: np.ndarray) -> dict[int, _Track]:
    """Return tracks by fish index, with the highest total of their positive (T, N) `gains`."""
    pairs = zip(*solve_assignment(gains), strict=True)
    return {int(column): tracks[row] for row, column in pairs}


def _compute_distances(expected: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the (T, N) mean distances between ends, in the body lengths of `expected`."""
    lengths = np.linalg.norm(expected[:, :, 0] - expected[:, :, 1], axis=2).max(axis=1)
    offsets = np.linalg.norm(expected[:, None] - positions, axis=4).mean(axis=3)
    return np.nanmean(offsets, axis=2) / lengths[:, None].clip(1)


def _compute_gains(
    tracks: list[_Track], time: float, positions: np.ndarray, is_reliable: np.ndarray
) -> np.ndarray:
    """Return (T, N): how well each fish fits the predicted position of each track."""
    if not (tracks and len(positions)):
        return np.zeros((len(tracks), len(positions)))
    gaps = np.array([time - track.time for track in tracks])
    predicted = np.array([t.position + (time - t.time) * t.velocity for t in tracks])
    distances = _compute_distances(predicted, positions)
    growths = [_GATE_GROWTH_PER_S if t.has_velocity else _NEW_TRACK_SPEED for t in tracks]
    gates = _GATE + np.minimum(gaps * growths, _MAX_GAP_S * _GATE_GROWTH_PER_S)
    costs = distances + _GAP_COST_PER_S * gaps[:, None] + _UNRELIABLE_COST * ~is_reliable
    gates = np.where(is_reliable, gates[:, None], _GATE / 2)
    return np.where(distances < gates, np.exp(-costs / _GATE), 0)


def _compute_rejoin_gains(
    tracks: list[_Track], time: float, positions: np.ndarray, lengths_mm: np.ndarray
) -> np.ndarray:
    """Like `_compute_gains`, but by length. A velocity is wrong if an occlusion ended its track."""
    distances = _compute_distances(np.array([track.position for track in tracks]), positions)
    gaps = np.array([[time - track.time] for track in tracks])
    gates = np.minimum(_GATE + _NEW_TRACK_SPEED * gaps, _MAX_REJOIN_DISTANCE)
    differences = np.abs(lengths_mm / [[np.median(track.lengths_mm)] for track in tracks] - 1)
    return np.fmax(_MAX_REJOIN_LENGTH_DIFFERENCE - differences, 0) * (distances < gates)


def summarize_stereo_tracks(rows: pd.DataFrame, image_size: tuple[int, int]) -> pd.DataFrame:
    """Return TRACK_COLUMNS for each fish in the `rows` of a stereo result; see `stitch_tracks`.

    The index is that of each track's typical row: the unflagged one closest to its length.
    """
    import pandas as pd

    flags = rows["flags"].astype(str)
    is_usable = flags.map({cell: not is_excluded(parse_flags(cell)) for cell in flags.unique()})
    rows = rows.assign(is_usable=is_usable.astype(bool) & (rows["length_mm"] > 0))
    first_ids = stitch_tracks(rows[rows["is_usable"]], image_size)
    fish_ids = rows["track_id"].map(first_ids).fillna(rows["track_id"])
    summaries = dict(_summarize_track(track) for _, track in rows.groupby(fish_ids))
    return pd.DataFrame(list(summaries.values()), list(summaries), list(TRACK_COLUMNS))


def _summarize_track(track: pd.DataFrame) -> tuple[int, dict]:
    usable = track[track["is_usable"]]
    is_short = len(usable) < MIN_TRACK_FRAMES
    track_id, *later_ids = track["track_id"].astype(int).unique().tolist()
    summary = {
        "track_id": track_id,
        "later_track_ids": " ".join(map(str, later_ids)),
        "species": track["species"].mode().iloc[0],
        "first_frame": track["frame"].min(),
        "last_frame": track["frame"].max(),
        "frames": len(track),
        "measured_frames": len(usable),
        "flags": "short_track" if is_short else "",
    }
    typical = track.index[0]
    if len(usable):
        # A model's confident detections have the more accurate ends. Labels have no scores.
        straight = _select_straight_rows(usable)
        confident = straight[~(straight["score"] < straight["score"].fillna(0).median())]
        length = confident["length_mm"].median()
        typical = (confident["length_mm"] - length).abs().idxmin()
        summary |= (
            confident[["range_mm", "body_angle_deg", "reprojection_error_px"]].median().to_dict()
        )
        summary |= {
            "length_mm": length,
            "length_sd_mm": _estimate_deviation(usable),
            "speed_mm_s": _compute_speed(usable),
        }
    copied = track.loc[typical, ["image", "frame", "time_s", "length_kind"]]
    return typical, copied.to_dict() | summary


def _select_straight_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Omit the rows whose middle is furthest from the line between their ends."""
    tail, head, middle = to_complex(
        rows[list(PIXEL_COLUMNS[:6])].to_numpy(float).reshape(-1, 3, 2)
    ).T
    bends = np.abs(((middle - tail) / (head - tail)).imag)
    return rows[~(bends > np.quantile(bends, _STRAIGHT_FRACTION))]


def _estimate_deviation(rows: pd.DataFrame) -> float:
    """Return the standard deviation of a track's length, from the scatter of its frames.

    The propagated deviation of a frame is a prior for that scatter, worth MIN_TRACK_FRAMES frames.
    """
    scatter = _MAD_TO_SD * (rows["length_mm"] - rows["length_mm"].median()).abs().median()
    variances = np.square([scatter, rows["length_sd_mm"].median()])
    variance = np.average(variances, weights=[len(rows) - 1, MIN_TRACK_FRAMES])
    independent_count = (rows["time_s"] // _CORRELATION_TIME_S).nunique() or 1
    systematic = _SYSTEMATIC_FRACTION**2
    return float(np.sqrt(variance * (systematic + (1 - systematic) / independent_count)))


def _compute_speed(rows: pd.DataFrame) -> float:
    """Return the median speed over intervals of about _SPEED_INTERVAL_S; NaN if there is none."""
    times, points = rows["time_s"].to_numpy(float), rows[["x_mm", "y_mm", "z_mm"]].to_numpy(float)
    ends = np.searchsorted(times, times + _SPEED_INTERVAL_S)
    starts = np.flatnonzero(ends < len(times))
    distances = np.linalg.norm(points[ends[starts]] - points[starts], axis=1)
    speeds = distances / (times[ends[starts]] - times[starts])
    return float(np.median(speeds)) if len(speeds) else np.nan
