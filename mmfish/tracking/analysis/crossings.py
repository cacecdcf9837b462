"""The crossings of one track over one counting line."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mmfish.geometry.points import to_complex
from mmfish.tracking.analysis.rows import ROW
from mmfish.tracking.regions import compute_signed_distances

# Body lengths between the line and the center of a fish at which the whole fish has crossed.
CLEARANCE = 0.5


class Crossing(NamedTuple):
    frame: int  # the first frame on the new side
    time: float
    direction: int
    is_doubtful: bool


class LineCrossings:
    """Sums the signed intersections of a path with a line until the fish is clear of the line.

    A fish that hovers on the line therefore crosses once, or not at all if it returns. The sum of
    all directions depends only on the sides on which the track starts and ends.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._vertices = to_complex(points)
        self._polygon = np.concatenate([points, points[::-1]])  # has no interior
        self._last_row = np.zeros(0, ROW)
        self._pending: list[Crossing] = []  # intersections in one direction; a return cancels one
        self._crossings: list[Crossing] = []

    def add_rows(self, rows: np.ndarray) -> None:
        """Add the next (N,) ROW records of the track."""
        path = np.concatenate([self._last_row, rows])
        self._last_row, rows = rows[-1:].copy(), path[1:]
        directions = _compute_directions(path["center"], self._vertices) * ~rows["jump"]
        if not (self._pending or directions.any()):
            return
        distances = np.abs(compute_signed_distances(self._polygon, rows["center"]))
        is_clear = distances > CLEARANCE * rows["length"]
        for row, direction, is_row_clear in zip(rows, directions.tolist(), is_clear, strict=True):
            if self._pending and direction == -self._pending[-1].direction:
                self._pending.pop()
            elif direction:
                fields = int(row["frame"]), float(row["time"]), direction, row["doubtful_link"]
                self._pending.append(Crossing(*fields))
            if is_row_clear:
                self._crossings += self._pending
                self._pending = []

    def list_crossings(self) -> list[Crossing]:
        """Return the crossings of the finished track, which may end before it is clear."""
        return self._crossings + self._pending


def _compute_directions(path: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Return the (N - 1,) net number of intersections of each step with a polyline.

    The direction is 1 from left to right on screen, over a line that runs from top to bottom.
    """
    is_beyond = ((path[:, None] - vertices[:-1]) * np.diff(vertices).conj()).imag < 0
    is_left = ((vertices - path[:-1, None]) * np.diff(path).conj()[:, None]).imag < 0
    return (np.diff(is_beyond.astype(int), axis=0) * np.diff(is_left, axis=1)).sum(axis=1)
