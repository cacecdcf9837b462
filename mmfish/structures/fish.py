"""N fish instances as arrays, labeled or predicted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

UNLABELED, HIDDEN, VISIBLE = 0, 1, 2


@dataclass
class Fish:
    """One row per fish, in the convention of `mmfish.geometry`. Unknown values are NaN."""

    keypoints: np.ndarray  # (N, K, 2), NaN exactly where the point is UNLABELED
    visibility: np.ndarray  # (N, K) of UNLABELED, HIDDEN or VISIBLE
    boxes: np.ndarray  # (N, 4) left, top, right, bottom
    rotated_boxes: np.ndarray  # (N, 5) center x, center y, length, width, angle of the length
    headings: np.ndarray  # (N,) degrees, from tail to head
    areas: np.ndarray  # (N,) square pixels
    outlines: np.ndarray  # (N,) objects: None, or a list of (P, 2) polygons
    scores: np.ndarray  # (N,)
    categories: np.ndarray  # (N,) index of the species
    track_ids: np.ndarray  # (N,) -1 without a track
    crowd: np.ndarray  # (N,) true for an ignored region, such as a group of fish
    unfamiliar: np.ndarray  # (N,) true if predicted in an image unlike the model's training set

    @classmethod
    def create(
        cls,
        keypoints: ArrayLike,
        *,
        visibility: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        rotated_boxes: ArrayLike | None = None,
        headings: ArrayLike | None = None,
        areas: ArrayLike | None = None,
        outlines: Sequence[list[np.ndarray] | None] | None = None,
        scores: ArrayLike | None = None,
        categories: ArrayLike | None = None,
        track_ids: ArrayLike | None = None,
        crowd: ArrayLike | None = None,
        unfamiliar: ArrayLike | None = None,
    ) -> Fish:
        """Create instances from the known columns, which have the shapes of the fields.

        Args:
            keypoints: (N, K, 2), or (N, 0, 2) without keypoints. NaN marks an unlabeled point.
        """
        points = np.array(keypoints, dtype=float)
        count = len(points)

        def make_column(values: ArrayLike | None, default: float, *shape: int) -> np.ndarray:
            if values is None:
                return np.full((count, *shape), default)
            return np.array(values, dtype=type(default)).reshape(count, *shape)

        flags = make_column(visibility, VISIBLE, points.shape[1])
        flags[~np.isfinite(points).all(axis=-1)] = UNLABELED
        points[flags == UNLABELED] = np.nan
        polygons = np.full(count, None, dtype=object)
        for row, outline in enumerate(() if outlines is None else outlines):
            polygons[row] = outline
        return cls(
            keypoints=points,
            visibility=flags,
            boxes=make_column(boxes, np.nan, 4),
            rotated_boxes=make_column(rotated_boxes, np.nan, 5),
            headings=make_column(headings, np.nan),
            areas=make_column(areas, np.nan),
            outlines=polygons,
            scores=make_column(scores, np.nan),
            categories=make_column(categories, 0),
            track_ids=make_column(track_ids, -1),
            crowd=make_column(crowd, False),
            unfamiliar=make_column(unfamiliar, False),
        )

    @classmethod
    def create_empty(cls, keypoint_count: int) -> Fish:
        return cls.create(np.empty((0, keypoint_count, 2)))

    @staticmethod
    def concatenate(parts: Sequence[Fish]) -> Fish:
        names = vars(parts[0])
        return Fish(
            **{name: np.concatenate([vars(part)[name] for part in parts]) for name in names}
        )

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, rows: Any) -> Fish:
        """Select rows by an index, a slice, a bool mask or a list of indices."""
        if isinstance(rows, int | np.integer):
            rows = [rows]
        return Fish(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def labeled(self) -> np.ndarray:
        """(N, K) true where a point has a position."""
        return self.visibility != UNLABELED
