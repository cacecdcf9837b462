"""Joins the tracks of one fish that an occlusion has separated.

A fish's length is unreliable in the frames in which it emerges, so the tracker cannot decide this.
The median of a whole track is precise to about 1%.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mmfish.geometry.points import to_complex

if TYPE_CHECKING:
    import pandas as pd

# Distances are in body lengths. All values were chosen empirically.
GAP_LIMITS_S = -0.5, 4.0  # negative, since a track can follow another fish for a few frames
MAX_LENGTH_DIFFERENCE = 0.06  # relative
MAX_DISTANCE, MAX_SPEED = 1.0, 2.0  # the reach without a gap, and its growth per second
BORDER_MARGIN = 0.75  # a fish whose center is nearer to an image border may have crossed it
_CENTER_COLUMNS = ["x_px", "y_px", "right_x_px", "right_y_px"]


def stitch_tracks(rows: pd.DataFrame, image_size: tuple[int, int]) -> dict[int, int]:
    """Return, for each track that continues another, the id of that fish's first track.

    Args:
        rows: The unflagged rows of a stereo result, in frame order.
        image_size: The width and height of a view.
    """
    groups = rows.groupby("track_id", sort=False)  # so the tracks are in order of their start
    first, last = groups.first(), groups.last()
    lengths_mm, lengths_px = groups[["length_mm", "length_px"]].median().to_numpy(float).T
    species = groups["species"].agg(lambda names: names.mode().iloc[0]).to_numpy()
    start_times, end_times = (ends["time_s"].to_numpy(float) for ends in (first, last))
    centers = np.array([ends[_CENTER_COLUMNS].to_numpy(float) for ends in (first, last)])
    margins = np.minimum(centers, np.tile(image_size, 2) - centers).min(axis=2)
    starts_inside, ends_inside = margins > BORDER_MARGIN * lengths_px
    start_points, end_points = to_complex(centers[..., :2])

    candidates = []
    for source in np.flatnonzero(ends_inside).tolist():
        low, high = start_times.searchsorted(end_times[source] + np.array(GAP_LIMITS_S))
        targets = np.arange(max(low, source + 1), high)
        reaches = MAX_DISTANCE + MAX_SPEED * (start_times[targets] - end_times[source]).clip(0)
        distances = np.abs(start_points[targets] - end_points[source]) / lengths_px[source]
        differences = np.abs(lengths_mm[targets] / lengths_mm[source] - 1)
        costs = np.array([distances / reaches, differences / MAX_LENGTH_DIFFERENCE])
        is_valid = (costs < 1).all(axis=0) & starts_inside[targets]
        is_valid &= (species[targets] == species[source]) & (end_times[targets] > end_times[source])
        pairs = zip(costs.sum(axis=0)[is_valid], targets[is_valid].tolist(), strict=True)
        candidates += [(cost, source, target) for cost, target in pairs]

    predecessors: dict[int, int] = {}
    continued = set()
    for _, source, target in sorted(candidates):
        if source not in continued and target not in predecessors:
            predecessors[target] = source
            continued.add(source)
    track_ids: list[int] = first.index.tolist()
    first_ids: dict[int, int] = {}
    for target, source in sorted(predecessors.items()):
        first_ids[track_ids[target]] = first_ids.get(track_ids[source], track_ids[source])
    return first_ids
