"""Finds where a video frame may have fish, by comparing it with frames that were searched whole."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.sampling import ImagePyramid
from mmfish.structures import Fish

# All chosen empirically.
THUMBNAIL_FISH_SIZE = 12  # frames are compared with about this many pixels along a median fish
MIN_REGION_SIZE = 0.2  # median fish lengths; a smaller change is a particle or camera shake
# A pixel has changed if a channel differs by more than `NOISE_FACTOR` times the 90th percentile of
# all differences. The limits are in gray levels; the upper one makes noise widen the search.
NOISE_FACTOR, CHANGE_THRESHOLD_LIMITS = 3, (4, 10)
MAX_CHANGED_FRACTION = 0.3  # of a frame; above it, the regions' tiles would cover the whole frame
FOOTPRINT_MARGIN = 0.1  # body lengths around a rotated box, for fins, blur and thumbnail pixels
MAX_AREA_FACTOR = 1.3  # on the median area of a single fish's change; a larger one may be two fish
MIN_SINGLE_FISH_COUNT = 3  # for that median
MIN_MOVED_EXTENT = 0.5  # of a fish's box: if the changes in it span less, the fish is stationary
MAX_16_BIT_MASK_SIZE = 2**17 - 2  # pixels; 16-bit labels are faster, and cannot overflow below it


class Keyframe:
    """The (H, W, 3) `pixels` of a frame, all its `fish`, and their median body length in pixels."""

    def __init__(self, pixels: np.ndarray, fish: Fish, body_length: float) -> None:
        self.shape, self.fish, self.body_length = pixels.shape, fish, body_length
        self.thumbnail, scale = _create_thumbnail(pixels, body_length)
        boxes = (fish.boxes * scale + (-1, -1, 2, 2)).clip(0).astype(int).tolist()
        self.windows = [np.s_[top:bottom, left:right] for left, top, right, bottom in boxes]


def find_changed_regions(
    pixels: np.ndarray, keyframes: Sequence[Keyframe], known: Fish | None = None
) -> tuple[np.ndarray, Fish] | None:
    """Exclude the pixels that match a keyframe which has no fish there.

    Args:
        pixels: (H, W, 3) uint8.
        keyframes: At least one of the same shape, latest first.
        known: Fish that were already found in `pixels`. Their pixels are excluded too.

    Returns:
        (R, 4) upright boxes around the other pixels, and the latest keyframe's stationary fish,
        whose boxes are among them. None if too much of the frame has changed.
    """
    latest = keyframes[0]
    thumbnail, scale = _create_thumbnail(pixels, latest.body_length)
    changes = [_flag_changed_pixels(thumbnail, keyframe.thumbnail) for keyframe in keyframes]
    # An earlier keyframe may have missed a stationary fish, and then shows it as background.
    is_stationary = [
        max(cv2.boundingRect(box)[2:]) < MIN_MOVED_EXTENT * max(box.shape)
        for box in (changes[0][window] for window in latest.windows)
    ]
    for changed, keyframe in zip(changes, keyframes, strict=True):
        for window in keyframe.windows:
            changed[window] = 1
    mask = reduce(np.bitwise_and, changes)
    if cv2.countNonZero(mask) > MAX_CHANGED_FRACTION * mask.size:
        return None
    # A codec's noise gives thousands of small components, so they are filtered as an array.
    min_size = MIN_REGION_SIZE * latest.body_length * scale
    label_type = cv2.CV_16U if mask.size < MAX_16_BIT_MASK_SIZE else cv2.CV_32S
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask, ltype=label_type)
    is_region = stats[:, 2:4].max(axis=1) >= min_size
    is_region[0] = False  # the unchanged pixels
    if known:
        is_region[_find_single_fish_components(components, stats[:, 4], known, scale)] = False
        footprints = known.rotated_boxes.copy()
        footprints[:, 2:4] += 2 * FOOTPRINT_MARGIN * footprints[:, 2:3]
        for corners in (rotated_to_corners(footprints) * scale).astype(np.int32):
            cv2.fillConvexPoly(mask, corners, (0,))
    # A region is kept whole, since the center of a missing fish may lie under a known one.
    boxes = [
        (x, y, x + width, y + height)
        for x, y, width, height in stats[is_region, :4].tolist()
        if not known or max(cv2.boundingRect(mask[y : y + height, x : x + width])[2:]) >= min_size
    ]
    stationary = latest.fish[np.array(is_stationary, bool)]
    if known:
        stationary = stationary[~flag_centers_inside(known, stationary.boxes).any(axis=0)]
    return np.vstack([np.reshape(boxes, (-1, 4)) / scale, stationary.boxes]), stationary


def _find_single_fish_components(
    components: np.ndarray, areas: np.ndarray, fish: Fish, scale: float
) -> np.ndarray:
    """Return the indices of the (H, W) `components` that have the usual area of their one fish.

    That area includes a shadow, and a tail beyond the keypoints, which a footprint does not.
    """
    x, y, lengths = (fish.rotated_boxes[:, :3] * scale).T
    height, width = components.shape
    indices = components[y.astype(int).clip(0, height - 1), x.astype(int).clip(0, width - 1)]
    is_alone = (indices > 0) & (np.bincount(indices)[indices] == 1)
    if is_alone.sum() < MIN_SINGLE_FISH_COUNT:
        return indices[:0]
    ratios = areas[indices[is_alone]] / lengths[is_alone] ** 2
    return indices[is_alone][ratios <= MAX_AREA_FACTOR * np.median(ratios)]


def flag_centers_inside(fish: Fish, boxes: np.ndarray) -> np.ndarray:
    """Return (N, M) true where the center of one of N fish is in one of M upright boxes."""
    centers = fish.rotated_boxes[:, None, :2]
    return ((centers >= boxes[:, :2]) & (centers <= boxes[:, 2:])).all(axis=2)


def _create_thumbnail(pixels: np.ndarray, body_length: float) -> tuple[np.ndarray, float]:
    return ImagePyramid(pixels).get_level(THUMBNAIL_FISH_SIZE / body_length)


def _flag_changed_pixels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    differences = cv2.absdiff(first, second)
    sample = reduce(np.maximum, differences[::5, ::5].transpose(2, 0, 1))
    counts = np.bincount(sample.ravel()).cumsum()
    noise, (low, high) = int(counts.searchsorted(0.9 * counts[-1])), CHANGE_THRESHOLD_LIMITS
    threshold = min(max(NOISE_FACTOR * noise, low), high)
    return (cv2.inRange(differences, (0, 0, 0), (threshold,) * 3) == 0).view(np.uint8)
