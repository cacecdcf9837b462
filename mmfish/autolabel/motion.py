"""The direction in which a fish moves along its own axis, relative to its surroundings.

The constants in this module were chosen empirically.
"""

from __future__ import annotations

import cv2
import numpy as np

from mmfish.autolabel.blobs import dilate_mask
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.polylines import compute_polyline_length
from mmfish.geometry.sampling import ImagePyramid

_CROP_FISH_LENGTH = 32  # pixels; the fish is horizontal in the crop, first point to the right
_CROP_SIZE = 48, 24
_SEARCH_RADIUS = 16, 6  # pixels along and across the body
_MIN_CORRELATION = 0.85  # below it, the template is not found in the other frame
_SIGNIFICANT_SHIFT = 0.06  # body lengths between two frames


def estimate_motion_direction(
    outline: np.ndarray,
    midline: np.ndarray,
    image: ImagePyramid,
    neighbors: dict[int, ImagePyramid],
) -> float:
    """Match the fish and its surroundings in neighboring frames.

    Args:
        outline: (P, 2) in `image`.
        midline: (M, 2) from the first end to the other.
        image: The gray frame.
        neighbors: Gray frames by their offset from it; negative offsets are earlier.

    Returns:
        From 1 (toward the first point) to -1. It is 0 at rest and for unrelated photos.
    """
    first, last = to_complex(midline[[0, -1]])
    step = (
        np.exp(1j * np.angle(first - last)) * compute_polyline_length(midline) / _CROP_FISH_LENGTH
    )
    center = complex(*midline.mean(axis=0))
    crop_outline = to_xy((to_complex(outline) - center) / step + complex(*_CROP_SIZE) / 2)
    body_mask = fill_outline([crop_outline], *_CROP_SIZE)
    template = image.extract_crop(center, step, 1j * step, _CROP_SIZE)
    search_size = _CROP_SIZE[0] + 2 * _SEARCH_RADIUS[0], _CROP_SIZE[1] + 2 * _SEARCH_RADIUS[1]
    votes = []
    for offset, neighbor in neighbors.items():
        search_area = neighbor.extract_crop(center, step, 1j * step, search_size)
        fish_shift = _find_shift(template, dilate_mask(body_mask, 1), search_area)
        if fish_shift is not None:
            camera_shift = _find_shift(template, ~dilate_mask(body_mask, 3), search_area) or 0
            shift = (fish_shift - camera_shift) / _CROP_FISH_LENGTH
            votes.append(np.sign(offset) * np.tanh(shift / _SIGNIFICANT_SHIFT))
    return float(np.sum(votes) / max(len(neighbors), 1))


def _find_shift(template: np.ndarray, mask: np.ndarray, search_area: np.ndarray) -> int | None:
    """Return the x shift of the masked template in `search_area`, or None without a match."""
    if not mask.any():
        return None
    scores = cv2.matchTemplate(
        search_area, template, cv2.TM_CCOEFF_NORMED, mask=mask.view(np.uint8)
    )
    scores = np.nan_to_num(scores, posinf=0, neginf=0)
    _, best_score, _, (x, _) = cv2.minMaxLoc(scores)
    if best_score < _MIN_CORRELATION:
        return None
    # Along an edge or a smooth gradient every shift matches, so it must clearly beat no shift.
    unshifted_score = scores[_SEARCH_RADIUS[1], _SEARCH_RADIUS[0]]
    return x - _SEARCH_RADIUS[0] if 1 - best_score < 0.7 * (1 - unshifted_score) - 0.005 else 0
