"""Synthetic label noise."""

from copy import deepcopy

import numpy as np

from mmfish.errors import MmfishError
from mmfish.structures import LabelSet


def shuffle_keypoints(labels: LabelSet, fraction: float) -> LabelSet:
    """Return a copy of `labels` in which `fraction` of the fish have permuted keypoints.

    The seed is fixed, so that every rank and every experiment gets the same errors.
    """
    if not 0 <= fraction <= 1:
        raise MmfishError(f"The fraction of shuffled fish must be from 0 to 1, not {fraction}.")
    labels, random = deepcopy(labels), np.random.default_rng(0)
    eligible = [
        (frame.fish, row)
        for frame in labels.frames
        for row in np.flatnonzero(~frame.fish.crowd & (frame.fish.labeled.sum(axis=1) > 1))
    ]
    for index in random.permutation(len(eligible))[: round(fraction * len(eligible))]:
        fish, row = eligible[index]
        order = points = np.flatnonzero(fish.labeled[row])
        while (order == points).all():
            order = random.permutation(points)
        for column in (fish.keypoints, fish.visibility):
            column[row, points] = column[row, order]
    return labels
