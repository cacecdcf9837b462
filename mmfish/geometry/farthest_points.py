"""Greedy farthest-point sampling."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def sample_farthest_points(
    points: np.ndarray,
    count: int,
    compute_priority: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[list[int], np.ndarray]:
    """Repeatedly select the point that is farthest from those already selected.

    Args:
        points: (N, D) feature vectors.
        count: The maximum number of points to select.
        compute_priority: Maps the (N,) distances to the nearest selected point (all infinite at
            first) to (N,) priorities, of which the highest is selected. By default the priority is
            the distance, and the first point is the one nearest to the mean.

    Returns:
        The selected indices in order of selection, and the (N,) Euclidean distance of each point
        to the nearest selected point.
    """
    distances = np.full(len(points), np.inf)
    selected: list[int] = []
    if not len(points):
        return selected, distances
    points = points - points.mean(axis=0)
    squared_norms = (points**2).sum(axis=1)
    for _ in range(min(count, len(points))):
        if compute_priority:
            priorities = compute_priority(distances).astype(float)
        else:
            priorities = distances.copy() if selected else -squared_norms
        priorities[selected] = -np.inf
        index = int(priorities.argmax())
        selected.append(index)
        squared_distances = squared_norms + squared_norms[index] - 2 * (points @ points[index])
        distances = np.minimum(distances, np.sqrt(squared_distances.clip(0)))
    return selected, distances
