"""Finds the doubtful links of a result, and groups those of one encounter into a crossing."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from mmfish.annotation.tracks.identities import Identities
from mmfish.errors import MmfishError

# A crossing has the links within both distances of its first. Chosen empirically.
MAX_LINK_DISTANCE = 1.5  # body lengths
MAX_LINK_SECONDS = 0.4
MIN_GAP_SECONDS = 0.25  # in a result without confidences, a longer gap is doubtful


class Crossings:
    """A link joins a row to the previous row of its original track.

    Args:
        detections: The table of the rows of `identities`.
        frames_per_second: In frame indices.
        body_length: In pixels.

    Attributes:
        rows: (L,) the row of each doubtful link.
        indices: (L,) the crossing of each, numbered in the order of time.
    """

    def __init__(
        self,
        detections: pd.DataFrame,
        identities: Identities,
        frames_per_second: float,
        body_length: float,
    ) -> None:
        self._identities = identities
        frames, previous_rows = identities.frames, identities.original_previous_rows
        confidences = detections["link_confidence"].to_numpy(float)
        if np.isfinite(confidences).any():
            is_doubtful = _flag_rows(detections, "doubtful_link")
        else:
            gaps = frames - frames[previous_rows] - 1
            is_doubtful = gaps > MIN_GAP_SECONDS * frames_per_second
            is_doubtful[_find_contact_rows(detections, previous_rows)] = True
        rows = np.flatnonzero(is_doubtful & (previous_rows >= 0))
        self.rows = rows = rows[np.argsort(frames[rows], kind="stable")]
        self._starts, self._stops = frames[previous_rows[rows]], frames[rows]
        self._confidences = confidences[rows]
        self._centers = detections[["x_px", "y_px"]].to_numpy(float)[rows]
        times = self._stops / (MAX_LINK_SECONDS * frames_per_second)
        points = np.column_stack([self._centers / (MAX_LINK_DISTANCE * body_length), times])
        self.indices = _group_points(np.nan_to_num(points))

    def describe_crossings(self) -> list[dict[str, Any]]:
        """Return the frames, center and lowest confidence of each crossing."""
        x, y = self._centers.T
        links = {"start": self._starts, "stop": self._stops, "confidence": self._confidences}
        groups = pd.DataFrame(links | {"x": x, "y": y}).groupby(self.indices)
        table = groups.agg({"start": "min", "stop": "max", "confidence": "min"})
        table = table.assign(frame=groups["stop"].min()).join(groups[["x", "y"]].mean())
        return table.to_dict("records")

    def list_unreviewed(self) -> np.ndarray:
        """Return the crossings that have a link that was neither confirmed nor replaced."""
        return np.unique(self.indices[~self._identities.flag_reviewed(self.rows)])

    def get_rows(self, index: int | None) -> np.ndarray:
        """Return the links of a crossing in frame order."""
        if not len(rows := self.rows[self.indices == index]):
            raise MmfishError("Go to a crossing first.")
        return rows

    def find_swapped_rows(self, index: int | None, track_ids: list[int]) -> np.ndarray:
        """Return the links that a swap of two tracks at a crossing decides, in frame order.

        These include the links of other crossings whose gaps overlap, as after a cut in the video.
        """
        is_candidate = np.isin(self._identities.track_ids[self.rows], track_ids)
        is_member = is_candidate & np.isin(self.rows, self.get_rows(index))
        if not is_member.any():
            raise MmfishError("Neither of the selected tracks has a link in this crossing.")
        start, stop = self._starts[is_member].min(), self._stops[is_member].max()
        return self.rows[is_candidate & (self._starts < stop) & (self._stops > start)]


def _group_points(points: np.ndarray) -> np.ndarray:
    """Number groups of (N, D) points that are within 1 of a group's first point on every axis.

    Connected components would chain the encounters of a dense school into one long crossing.
    """
    first_indices = np.full(len(points), len(points))
    for index, neighbors in enumerate(KDTree(points).query_ball_point(points, 1, np.inf)):
        if first_indices[index] > index:
            first_indices[neighbors] = np.minimum(first_indices[neighbors], index)
    return pd.factorize(first_indices)[0]


def _flag_rows(detections: pd.DataFrame, flag: str) -> np.ndarray:
    return detections["flags"].str.contains(flag, regex=False).to_numpy(bool)


def _find_contact_rows(detections: pd.DataFrame, previous_rows: np.ndarray) -> np.ndarray:
    """Return the middle row of each run of rows in which a fish touches another."""
    is_touching = _flag_rows(detections, "touching")
    is_continued = is_touching & is_touching[previous_rows] & (previous_rows >= 0)
    starts = np.flatnonzero(is_touching & ~is_continued)
    stops = np.flatnonzero(is_touching & ~np.append(is_continued[1:], False)) + 1
    return (starts + stops) // 2
