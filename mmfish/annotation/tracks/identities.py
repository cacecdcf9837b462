"""Corrected identities: which detections of the original result form which track.

A row is the index of a detection, in the order of original track id and then frame. The review log
stores a corrected track as ranges of rows under `track/ID`, and a confirmed link under `link/ROW`.
An action therefore costs time in proportion to the tracks that it changes, not to the result.
"""

from __future__ import annotations

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.labels.review_log import ReviewLog

Changes = dict[str, object]  # values for the review log; None restores the original


class Identities:
    """The current track of each row. The editing methods only return the changes to log.

    Args:
        track_ids: (N,) the original id of each row, ascending.
        frames: (N,) the frame index of each row.

    Attributes:
        track_ids: (N,) the current id of each row; -1 if its track was deleted.
        previous_rows: (N,) the preceding row of the same track; -1 for a track's first row.
        spans: The first and last frame of each track.
    """

    def __init__(self, track_ids: np.ndarray, frames: np.ndarray) -> None:
        self.frames, self.track_ids = frames, np.full(len(frames), -1)
        self.previous_rows = np.full(len(frames), -1)
        self.spans: dict[int, tuple[int, int]] = {}
        self._is_confirmed = np.zeros(len(frames), bool)
        self._rows: dict[int, np.ndarray] = {}
        self._last_step = 0
        ids, starts, counts = np.unique(track_ids, return_index=True, return_counts=True)
        self._original_ranges = {
            track_id: [[start, start + count]]
            for track_id, start, count in zip(ids.tolist(), starts, counts, strict=True)
        }
        self._set_tracks(self._original_ranges)
        self.original_previous_rows = self.previous_rows.copy()

    def apply_log(self, log: ReviewLog) -> None:
        """Apply the keys that changed since the last call."""
        tracks = {}
        for key in log.list_changed_keys(self._last_step):
            kind, number, value = *key.split("/"), log.get_value(key)
            if kind == "link":
                self._is_confirmed[int(number)] = bool(value)
            else:
                original = self._original_ranges.get(int(number), [])
                tracks[int(number)] = original if value is None else value
        self._set_tracks(tracks)
        self._last_step = log.last_step

    def flag_reviewed(self, rows: np.ndarray) -> np.ndarray:
        """Return whether the link into each row was confirmed, replaced or removed."""
        is_replaced = self.previous_rows[rows] != self.original_previous_rows[rows]
        return self._is_confirmed[rows] | is_replaced

    def swap_tracks(self, first_id: int, second_id: int, frame: int) -> Changes:
        """Exchange the detections of two tracks from `frame` on."""
        first_head, first_tail = self._split_rows(first_id, frame)
        second_head, second_tail = self._split_rows(second_id, frame)
        if not len(first_tail) + len(second_tail):
            raise MmfishError(f"Tracks {first_id} and {second_id} end before frame {frame}.")
        return _encode_track(first_id, first_head, second_tail) | _encode_track(
            second_id, second_head, first_tail
        )

    def split_track(self, track_id: int, frame: int) -> Changes:
        """Move the detections from `frame` on to an id that no track has had."""
        head, tail = self._split_rows(track_id, frame)
        if not (len(head) and len(tail)):
            first, last = self.spans[track_id]
            raise MmfishError(
                f"Track {track_id} spans frames {first} to {last}, so it cannot be split before "
                f"frame {frame}."
            )
        return _encode_track(track_id, head) | _encode_track(max(self._rows) + 1, tail)

    def merge_tracks(self, first_id: int, second_id: int) -> Changes:
        """Join two tracks under the id of the one that starts first."""
        rows = np.concatenate([self.get_rows(first_id), self.get_rows(second_id)])
        rows = rows[np.argsort(self.frames[rows], kind="stable")]
        frames = self.frames[rows]
        if len(shared := frames[1:][np.diff(frames) == 0]):
            raise MmfishError(
                f"Tracks {first_id} and {second_id} are both detected in {len(shared):,} frame(s), "
                f"from {shared[0]} to {shared[-1]}. Swap them, or split off the duplicate part."
            )
        kept_id, removed_id = sorted((first_id, second_id), key=self.spans.__getitem__)
        return _encode_track(kept_id, rows) | self.delete_track(removed_id)

    def delete_track(self, track_id: int) -> Changes:
        return _encode_track(track_id, self.get_rows(track_id)[:0])

    def confirm_links(self, rows: np.ndarray) -> Changes:
        """Mark the link into each row as correct."""
        return {f"link/{row}": True for row in rows[~self.flag_reviewed(rows)].tolist()}

    def get_rows(self, track_id: int) -> np.ndarray:
        """Return the rows of a track in frame order, or raise MmfishError if it has none."""
        if track_id not in self.spans:
            raise MmfishError(f"Track {track_id} does not exist.")
        return self._rows[track_id]

    def _split_rows(self, track_id: int, frame: int) -> list[np.ndarray]:
        rows = self.get_rows(track_id)
        return np.split(rows, [np.searchsorted(self.frames[rows], frame)])

    def _set_tracks(self, tracks: dict[int, list[list[int]]]) -> None:
        for track_id in tracks.keys() & self.spans.keys():
            self.track_ids[self._rows[track_id]] = self.previous_rows[self._rows[track_id]] = -1
            del self.spans[track_id]
        for track_id, ranges in tracks.items():
            rows = np.concatenate([np.arange(*bounds) for bounds in ranges or [[0, 0]]])
            self._rows[track_id], self.track_ids[rows] = rows, track_id
            self.previous_rows[rows[1:]] = rows[:-1]
            if len(rows):
                self.spans[track_id] = int(self.frames[rows[0]]), int(self.frames[rows[-1]])


def _encode_track(track_id: int, *parts: np.ndarray) -> Changes:
    """Compress the concatenated rows to [start, stop) ranges."""
    rows = np.concatenate(parts)
    starts = rows[np.diff(rows, prepend=-2) != 1]
    stops = rows[np.diff(rows, append=-1) != 1] + 1
    return {f"track/{track_id}": np.column_stack([starts, stops]).tolist()}
