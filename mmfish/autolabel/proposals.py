"""Suppresses a detector's duplicate, partial and merged masks, so that each fish is kept once."""

from __future__ import annotations

import numpy as np

from mmfish.autolabel.features import create_outlined_fish
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.tracing import trace_mask
from mmfish.morphometry.contact import is_merged_outline
from mmfish.structures import Fish

# The fraction of a mask that higher-ranked masks must leave, for it to count as a fish or as a
# crowd region. These and the next limit were chosen empirically.
_MIN_FREE_FRACTION_OF_FISH, _MIN_FREE_FRACTION_OF_CROWD = 0.7, 0.35
_MAX_IMAGE_FRACTION = 0.8  # a larger mask is the background


def suppress_duplicate_masks(
    outlines: list[np.ndarray], scores: np.ndarray, shape: tuple[int, ...], scale: float = 1
) -> Fish:
    """Assign pixels to masks greedily: single fish before merged ones, then by score.

    Args:
        outlines: N (P, 2) polygons in an image of `shape`.
        scores: (N,).
        shape: (height, width) of that image.
        scale: Its size relative to the frame. The result is in frame coordinates.
    """
    instance_map = np.zeros(shape, np.int32)
    kept_outlines, kept_scores, crowd, areas = [], [], [], []
    is_merged = np.array([is_merged_outline(outline) for outline in outlines])
    for row in np.lexsort([-scores, is_merged]):
        outline = outlines[row]
        mask = fill_outline([outline], shape[1], shape[0])
        free = mask & (instance_map == 0)
        is_covered = free.sum() <= _MIN_FREE_FRACTION_OF_CROWD * mask.sum()
        if is_covered or mask.mean() > _MAX_IMAGE_FRACTION:
            continue
        # The remainder of a merged pair is the other fish, which must not count as background.
        if is_crowd := free.sum() <= _MIN_FREE_FRACTION_OF_FISH * mask.sum():
            if not (remainders := trace_mask(free)):
                continue
            outline, mask = remainders[0], free
        kept_outlines.append(outline / scale)
        kept_scores.append(scores[row])
        crowd.append(is_crowd)
        areas.append(mask.sum())
        instance_map[mask] = len(areas)
    # Drop a part that outranked its whole fish and was then overwritten by it.
    remaining_areas = np.bincount(instance_map.ravel(), minlength=len(areas) + 1)[1:]
    fish = create_outlined_fish(kept_outlines, kept_scores, crowd)
    return fish[remaining_areas > _MIN_FREE_FRACTION_OF_CROWD * np.array(areas)]
