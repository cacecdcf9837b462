"""Groups the values of an index mask into fish: they are instance ids or body part indices."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

# All limits were chosen empirically on rendered fish.
# Background fraction of a disc around the end of a seam: 0.5 on a straight edge, 0.25 in a
# right-angled notch between two fish, and about 0.07 less after discretization.
_MIN_SMOOTH_EDGE_FRACTION = 0.33
_MAX_CROSS_SECTION = 2.0  # pixel edges in a seam across one body, over the width of that body
_MAX_WAIST = 0.75  # span of a seam between two fish in line, over the width of the narrower one
_MAX_FIN_AREA = 0.3  # over the area of the adjacent body
_MIN_FIN_BASE = 0.3  # fraction of the perimeter of an elongated fin that is attached to the body
_MIN_FISH_ELONGATION = 2.2  # length over width


@dataclass
class _Seam:
    """The common boundary of two regions."""

    regions: tuple[int, int]
    length: int  # in pixel edges
    ends: np.ndarray  # (E, 2) row and column of its pixels that touch the background


def label_instances(values: np.ndarray, are_parts: bool) -> np.ndarray:
    """Give each fish of an index mask its own id.

    Args:
        values: (H, W) non-negative integers, with 0 for the background.
        are_parts: Whether adjacent values are parts of one fish.

    Returns:
        (H, W) int32: 0 for the background and 1 to N for the fish.
    """
    silhouettes = cv2.connectedComponents((values > 0).view(np.uint8))[1]
    if values.max() <= 1 or are_parts:
        return silhouettes
    return _label_regions(values, silhouettes)


def has_part_indices(values: np.ndarray) -> bool | None:
    """Return whether the values of an (H, W) mask number body parts; None if no two are adjacent.

    Unless the values show it, the seams between adjacent regions vote: they are parts if at least
    half of the seams join parts of one body.
    """
    if values.max() <= 1:
        return None
    silhouettes = cv2.connectedComponents((values > 0).view(np.uint8))[1]
    regions = _label_regions(values, silhouettes)
    if regions.max() == silhouettes.max():
        return None
    if _has_unique_ids(values, regions, silhouettes):
        return False
    slices = find_bounding_slices(regions)
    votes = [_joins_body_parts(seam, regions, slices) for seam in _find_seams(regions)]
    return bool(votes) and 2 * sum(votes) >= len(votes)


def find_bounding_slices(instance_map: np.ndarray) -> list[tuple[slice, slice]]:
    """Return the row and column slices of each id, 1 to N, of an (H, W) instance map.

    Equivalent to `scipy.ndimage.find_objects`, whose import takes a second.
    """
    if instance_map.max() == 1:  # one fish per photo is common, and this is faster
        left, top, width, height = cv2.boundingRect(instance_map.astype(np.uint8))
        return [(slice(top, top + height), slice(left, left + width))]
    is_run_end = np.ones(instance_map.shape, bool)
    inner = instance_map[:, 1:-1]
    is_run_end[:, 1:-1] = (inner != instance_map[:, :-2]) | (inner != instance_map[:, 2:])
    rows, columns = np.nonzero(is_run_end)
    ids = instance_map[rows, columns]
    order = np.argsort(ids)
    starts = np.searchsorted(ids[order], np.arange(1, ids.max() + 1))
    points = np.column_stack([rows, columns])[order]
    lows, highs = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts) + 1
    return [(slice(y0, y1), slice(x0, x1)) for y0, x0, y1, x1 in np.hstack([lows, highs]).tolist()]


def _label_regions(values: np.ndarray, silhouettes: np.ndarray) -> np.ndarray:
    """Number the regions: the pixels of one value in one connected silhouette.

    A fish that another one cuts in two is thus one region.
    """
    foreground = silhouettes > 0
    keys = silhouettes[foreground].astype(np.int64) * (int(values.max()) + 1) + values[foreground]
    regions = np.zeros(values.shape, np.int32)
    regions[foreground] = np.unique(keys, return_inverse=True)[1] + 1
    return regions


def _has_unique_ids(values: np.ndarray, regions: np.ndarray, silhouettes: np.ndarray) -> bool:
    """Whether several fish lie apart and share no value. Part indices would recur on each."""
    foreground = silhouettes > 0
    min_area = _MAX_FIN_AREA * np.bincount(regions[foreground]).max()
    fish_count = np.count_nonzero(np.bincount(silhouettes[foreground]) > min_area)
    return bool(fish_count > 1 and regions.max() == len(np.unique(values[foreground])))


def _find_seams(regions: np.ndarray) -> list[_Seam]:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    touches_background = cv2.dilate((regions == 0).view(np.uint8), cross) > 0
    edge_pixels = []
    for step in ((0, 1), (1, 0)):
        first = regions[: regions.shape[0] - step[0], : regions.shape[1] - step[1]]
        second = regions[step[0] :, step[1] :]
        pixels = np.argwhere((first != second) & (first > 0) & (second > 0))
        edge_pixels.append(np.stack([pixels, pixels + step], axis=1))
    edges = np.concatenate(edge_pixels)  # (M, 2 sides, row and column)
    pairs = np.sort(regions[edges[..., 0], edges[..., 1]], axis=1)
    seams = []
    for pair in np.unique(pairs, axis=0):
        pixels = edges[(pairs == pair).all(axis=1)].reshape(-1, 2)
        ends = pixels[touches_background[pixels[:, 0], pixels[:, 1]]]
        seams.append(_Seam((pair[0], pair[1]), len(pixels) // 2, ends))
    return seams


def _joins_body_parts(seam: _Seam, regions: np.ndarray, slices: list[tuple[slice, slice]]) -> bool:
    """Whether a seam is the base of a fin or a cut across one body, and not between two fish."""
    axes = zip(*(slices[region - 1] for region in seam.regions), strict=True)
    crop = regions[tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in axes)]
    small, large = sorted((crop == region for region in seam.regions), key=np.count_nonzero)
    small_length, small_width = _measure_axes(small)
    is_small = np.count_nonzero(small) < _MAX_FIN_AREA * np.count_nonzero(large)
    # Fins often share one index. A fish that lies under another is cut into two large pieces.
    piece_count = cv2.connectedComponents(small.view(np.uint8))[0] - 1
    if is_small and piece_count > 1:
        return True
    if is_small:
        is_attached = seam.length > _MIN_FIN_BASE * 2 * (small_length + small_width)
        if small_length < _MIN_FISH_ELONGATION * small_width or (len(seam.ends) and is_attached):
            return True
    if not len(seam.ends) or seam.length > _MAX_CROSS_SECTION * _measure_axes(small | large)[1]:
        return False
    span = np.linalg.norm(np.ptp(seam.ends, axis=0)) + 1
    if not is_small and span < _MAX_WAIST * min(small_width, _measure_axes(large)[1]):
        return False
    radius = max(4, round(small_width / 3))
    return all(
        _measure_background_fraction(regions, end, radius) > _MIN_SMOOTH_EDGE_FRACTION
        for end in seam.ends
    )


def _measure_axes(mask: np.ndarray) -> tuple[float, float]:
    """The length and width of the ellipse that has the second moments of `mask`."""
    moments = cv2.moments(mask.view(np.uint8))
    covariance = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariance).clip(0) / moments["m00"])
    return float(major), float(minor)


def _measure_background_fraction(regions: np.ndarray, center: np.ndarray, radius: int) -> float:
    offsets = np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius
    disc = center + offsets[np.hypot(*offsets.T) <= radius]
    rows, columns = disc.clip(0, np.array(regions.shape) - 1).T
    return float((regions[rows, columns] == 0).mean())
