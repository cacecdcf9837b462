"""Computes the kinematics of tracked fish in blocks of frames, with a block of context each way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mmfish.geometry.points import to_complex, to_xy
from mmfish.io.regions import Region
from mmfish.morphometry.flags import compute_pose_flags, flag_touching
from mmfish.morphometry.scale import Scale
from mmfish.structures import Fish
from mmfish.tracking import kinematics
from mmfish.tracking.frame_detections import DEFAULT_FPS, FrameDetections, SequenceInfo
from mmfish.tracking.interpolation import MAX_GAP_SECONDS, interpolate_gaps
from mmfish.tracking.links import get_link_columns
from mmfish.tracking.midlines import (
    compute_directions,
    compute_lengths,
    compute_midlines,
    flag_oriented,
)
from mmfish.tracking.regions import (
    PolygonIndex,
    compute_arena_scale,
    compute_box_centers,
    compute_signed_distances,
)
from mmfish.tracking.reversals import correct_reversals

# Chosen empirically.
SMOOTHING_SECONDS = 0.1  # the half-width of the longest window for speed and turn rate
MIN_HEADING_DISPLACEMENT = 0.1  # body lengths in that window, from which motion gives a heading
INTERPOLATED_SCORE = 0.01  # in formats that need a score; below any usual threshold
ROW_FLAGS = (
    *("interpolated", "flipped", "cut", "touching", "bent", "hidden_point", "odd_shape"),
    *("aliased_beat", "head_unknown", "doubtful_link", "jump", "occluded", "unfamiliar"),
)

Columns = dict[str, np.ndarray]  # rates are per unit of `FrameDetections.time`; NaN if unknown


@dataclass
class TrackBlock:
    """Consecutive frames. The other fields have a row per fish and frame, in frame order."""

    frames: list[FrameDetections]
    positions: np.ndarray  # (N,) index into `frames`
    fish: Fish
    columns: Columns  # the measurements, and a boolean column for each of ROW_FLAGS; empty if N = 0

    @property
    def export_scores(self) -> np.ndarray:
        """(N,) finite scores. A label has no score, and gets 1."""
        scores = np.nan_to_num(self.fish.scores, nan=1)
        return np.where(self.columns.get("interpolated", False), INTERPOLATED_SCORE, scores)

    def iter_frames(self) -> Iterator[tuple[FrameDetections, slice]]:
        """Yield each frame with the slice of its rows."""
        starts = np.searchsorted(self.positions, np.arange(len(self.frames) + 1)).tolist()
        return zip(self.frames, (slice(*pair) for pair in pairwise(starts)), strict=True)


BlockWriter = Callable[[TrackBlock], object]


def compute_kinematics(
    frames: Iterable[FrameDetections],
    sequence: SequenceInfo,
    scale: Scale | None = None,
    arenas: Sequence[Region] = (),
) -> Iterator[TrackBlock]:
    """Correct, interpolate and measure frames that have track ids. A block spans about 1 s."""
    builder = _BlockBuilder(sequence, scale, arenas)
    block_size = sequence.count_frames(MAX_GAP_SECONDS, kinematics.MIN_BEAT_FRAMES) + 1
    window: list[FrameDetections] = []
    start = 0
    for frame in correct_reversals(frames, sequence):
        window.append(frame)
        if len(window) == start + 2 * block_size:
            yield builder.build_block(window, start, start + block_size)
            window, start = window[start:], block_size
    if window:
        yield builder.build_block(window, start, len(window))


class _BlockBuilder:
    def __init__(
        self, sequence: SequenceInfo, scale: Scale | None, arenas: Sequence[Region]
    ) -> None:
        self._sequence, self._arenas, self._arena_index = sequence, arenas, PolygonIndex(arenas)
        # The last entry, at index -1, is for a run without arenas.
        self._scales = [*(compute_arena_scale(arena, scale) for arena in arenas), scale]
        self._radius = sequence.count_frames(SMOOTHING_SECONDS)
        self._last_directions: dict[int, complex] = {}  # by track id, at the end of the last block

    def build_block(self, window: list[FrameDetections], start: int, stop: int) -> TrackBlock:
        """Measure the frames `window[start:stop]`; the others are context."""
        shape = self._sequence.shape
        detected = Fish.concatenate([frame.fish for frame in window])
        detected_positions = np.repeat(np.arange(len(window)), [len(f.fish) for f in window])
        if not len(detected):
            self._last_directions = {}
            return TrackBlock(window[start:stop], detected_positions, detected, {})
        times = np.array([frame.time for frame in window], float)
        detected_midlines = compute_midlines(detected, shape)
        corrected_positions: dict[int, list[int]] = {}
        for position, frame in enumerate(window):
            for track_id in frame.flipped_track_ids:
                corrected_positions.setdefault(track_id, []).append(position)

        links = get_link_columns(window) | {"occluded": detected.scores == 0}
        tracks, track_columns, last_directions = [], [], {}
        for track_id, rows in _iter_segments(detected, links):
            first, last = detected_positions[rows[[0, -1]]]
            if last < start and track_id in self._last_directions:
                last_directions[track_id] = self._last_directions[track_id]
            if last < start or first >= stop:
                continue
            midlines = detected_midlines[rows]
            fish, positions, is_flipped = interpolate_gaps(
                detected[rows], midlines, detected_positions[rows], times, self._sequence
            )
            if len(positions) > len(midlines) or is_flipped.any():
                midlines = compute_midlines(fish, shape)
            if track_id in corrected_positions:
                is_flipped |= np.isin(positions, corrected_positions[track_id])
            columns = {"position": positions - start, "flipped": is_flipped, "midline": midlines}
            columns["interpolated"] = np.bincount(detected_positions[rows])[positions] == 0
            for name, values in links.items():
                columns[name] = np.full(len(fish), np.nan if values.dtype == float else False)
                columns[name][~columns["interpolated"]] = values[rows]
            self._measure_track(columns, fish, times[positions], window[start].size)
            last_directions[track_id] = columns["direction"][positions < stop][-1]
            tracks.append(fish)
            track_columns.append(columns)
        self._last_directions = last_directions
        if not tracks:
            return TrackBlock(window[start:stop], detected_positions[:0], detected[:0], {})

        columns = {name: np.concatenate([part[name] for part in track_columns]) for name in columns}
        positions = columns.pop("position")
        order = np.argsort(positions, kind="stable")
        order = order[(positions[order] >= 0) & (positions[order] < stop - start)]
        columns = {name: column[order] for name, column in columns.items()}
        fish = Fish.concatenate(tracks)[order]
        fish.headings = columns["angle"]
        block = TrackBlock(window[start:stop], positions[order], fish, columns)
        points = to_xy(columns["midline"])
        columns["touching"] = np.concatenate(
            [flag_touching(points[frame_rows]) for _, frame_rows in block.iter_frames()]
        )
        return block

    def _measure_track(
        self, columns: Columns, fish: Fish, times: np.ndarray, image_size: tuple[int, int]
    ) -> None:
        """Add the measurements and flags of one segment of a track to its `columns`."""
        sequence, interval = self._sequence, self._sequence.frame_interval
        frames, midlines = times / interval, columns["midline"]
        columns["center_px"], columns["length_px"] = (
            midlines.mean(axis=1),
            compute_lengths(midlines),
        )
        known_size = image_size if min(image_size) else (np.nan, np.nan)
        columns |= compute_pose_flags(fish, to_xy(midlines), known_size, sequence.shape)
        columns["unfamiliar"] = fish.unfamiliar

        is_valid = ~(columns["interpolated"] | columns["flipped"] | columns["cut"])
        # The body length is local, because the distance to the camera may change.
        lengths = columns["length_px"][is_valid if is_valid.any() else ...]
        lengths = lengths[lengths > 0]
        body_length = float(np.median(lengths)) if len(lengths) else sequence.fish_size or np.nan
        columns["body_length"] = np.full(len(fish), body_length)
        unit_length = np.nan_to_num(body_length, nan=sequence.reference_length)
        frame_seconds = interval if sequence.has_times else 1 / DEFAULT_FPS
        min_change = kinematics.MIN_RAPID_SPEED_CHANGE * unit_length * frame_seconds
        windows = kinematics.select_windows(columns["center_px"], frames, self._radius, min_change)
        velocities = kinematics.compute_slopes(columns["center_px"], frames, windows)
        columns["speed_px"] = np.abs(velocities) / interval
        columns["speed_bl"] = columns["speed_px"] / body_length
        self._measure_in_arena(columns, fish, times, windows)

        directions = compute_directions(midlines)
        has_axis = directions != 0
        if not flag_oriented(fish).any():
            threshold = MIN_HEADING_DISPLACEMENT * np.fmin(body_length, sequence.reference_length)
            is_moving = (windows[1] - windows[0]) * np.abs(velocities) > threshold
            previous = self._last_directions.get(fish.track_ids[0], 0j)
            is_upright = (fish.rotated_boxes[:, 4] % 90 == 0).sum() >= (
                ~columns["interpolated"]
            ).sum()
            axes = np.zeros_like(directions) if is_upright else directions
            directions = kinematics.infer_headings(
                axes, np.where(is_moving, velocities, 0), previous
            )
        has_heading = (directions != 0) & sequence.is_head_known
        columns["direction"], columns["head_unknown"] = directions, has_axis & ~has_heading
        columns["angle"] = np.where(has_heading, np.angle(directions, deg=True) % 360, np.nan)
        columns["turn"] = kinematics.compute_turn_rates(directions, frames, windows) / interval

        has_bend = (fish.labeled.sum(axis=1) > 2) & ~columns["interpolated"] & has_heading
        columns["bend"] = np.where(has_bend, kinematics.compute_bend_angles(midlines), np.nan)
        rows = has_bend & is_valid
        frequency, is_aliased = kinematics.estimate_tail_beat(midlines[rows], frames[rows])
        columns["tail_beat"] = np.where(has_bend, frequency / interval, np.nan)
        columns["aliased_beat"] = has_bend & is_aliased

    def _measure_in_arena(
        self, columns: Columns, fish: Fish, times: np.ndarray, windows: np.ndarray
    ) -> None:
        """Add the arena of a segment, its wall distances, and its measurements in millimeters."""
        [index] = self._arena_index.find_polygons(compute_box_centers(fish)[:1], np.inf)
        names = "center_mm", "length_mm", "speed_mm", "wall_distance_px", "wall_distance_mm"
        columns |= dict.fromkeys(names, np.full(len(fish), np.nan))
        if scale := self._scales[index]:
            midlines = to_complex(scale.to_mm(to_xy(columns["midline"].ravel()))).reshape(
                len(fish), -1
            )
            centers = columns["center_mm"] = midlines.mean(axis=1)
            columns["length_mm"] = compute_lengths(midlines)
            interval = self._sequence.frame_interval
            velocities = kinematics.compute_slopes(centers, times / interval, windows)
            columns["speed_mm"] = np.abs(velocities) / interval
        columns["arena"] = np.full(
            len(fish), self._arenas[index].name if self._arenas else "", object
        )
        if self._arenas:
            wall = np.array(self._arenas[index].points)
            columns["wall_distance_px"] = compute_signed_distances(wall, columns["center_px"]).clip(
                0
            )
            if scale:
                columns["wall_distance_mm"] = compute_signed_distances(
                    scale.to_mm(wall), centers
                ).clip(0)


def _iter_segments(fish: Fish, links: Columns) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a track id and row indices for each part of a track whose motion is continuous."""
    is_break = links["doubtful_link"] | links["jump"]
    for track_id in np.unique(fish.track_ids).tolist():
        rows = np.flatnonzero(fish.track_ids == track_id)
        is_start = is_break[rows[1:]] | np.diff(links["occluded"][rows])
        for segment in np.split(rows, np.flatnonzero(is_start) + 1):
            yield track_id, segment
