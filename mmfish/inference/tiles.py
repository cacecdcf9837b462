"""Splits an image into the tiles that a detector runs on.

Overlapping tiles of a large image bound the network's memory. A mosaic of the windows around given
regions skips the rest of the image. All are aligned with the network's stride, so a fish has the
same position in the network's grid whichever tile it is in.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from mmfish.geometry.packing import pack_rectangles
from mmfish.geometry.sampling import ImagePyramid

# All in network pixels, and chosen empirically.
TILE_SIZE = 1024  # without the overlap
REGION_MARGIN = 8  # a region's window keeps the fish whose center is this far outside the region
REGION_CONTEXT = 12  # the least distance from a region to the border of its window
WINDOW_OVERHEAD = 1000  # the area that takes as long as the fixed cost of one more window
MAX_WINDOW_FRACTION = 0.7  # of the image; with the gaps between them, more cost as much as all
MAX_REGION_COUNT = 400  # merging compares all pairs; with more, the whole image is searched
MOSAIC_SIDE_MULTIPLE = 2  # in strides; a runtime prepares each new input size anew

_UNBOUNDED = -math.inf, -math.inf, math.inf, math.inf


class Tile(NamedTuple):
    """The input of one detector call, which holds T windows of the resized image."""

    pixels: np.ndarray  # (1, H, W, 3), padded to a multiple of the network's stride
    offsets: np.ndarray  # (T, 2) from each window's position in `pixels` to that in the image
    bounds: np.ndarray  # (T, 4) in `pixels`: left, top, right, bottom of the fish centers to keep

    def locate_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the (N, 2) `points` within `bounds`, and their (M, 2) offsets."""
        points = points[:, None]
        is_inside = ((points > self.bounds[:, :2]) & (points <= self.bounds[:, 2:])).all(axis=2)
        rows, windows = is_inside.nonzero()
        return rows, self.offsets[windows]


def pad_to_stride(image: np.ndarray, stride: int) -> np.ndarray:
    """Pad the bottom and right of an (H, W, 3) image with zeros, to a multiple of `stride`."""
    bottom, right = -image.shape[0] % stride, -image.shape[1] % stride
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)


def iter_tiles(
    pyramid: ImagePyramid,
    scale: float,
    stride: int,
    max_fish_length: float,
    regions: np.ndarray | None = None,
) -> Iterator[Tile]:
    """Yield at least one tile of the image resized by `scale`.

    Args:
        pyramid: The image.
        scale: The resize factor.
        stride: Tile origins and sizes are multiples of it.
        max_fish_length: In network pixels. It sets the overlap of the tiles of a large image.
        regions: (R, 4) left, top, right, bottom in image pixels, with R > 0. Only they are covered,
            unless the whole image costs less.
    """
    if regions is not None:
        size = [round(side * scale) for side in pyramid.size]
        if len(groups := _group_regions(regions * scale, size, stride)):
            yield from _iter_mosaics(pyramid, scale, stride, groups)
            return
    image = pyramid.resize(scale)
    height, width = image.shape[:2]
    margin = int(min(max_fish_length, TILE_SIZE / 4) // stride + 1) * stride
    for left, top in product(range(0, width, TILE_SIZE), range(0, height, TILE_SIZE)):
        right, bottom = left + TILE_SIZE, top + TILE_SIZE
        x, y = max(left - margin, 0), max(top - margin, 0)
        pixels = pad_to_stride(image[y : bottom + margin, x : right + margin], stride)[None]
        bounds = left - margin / 2, top - margin / 2, right + margin / 2, bottom + margin / 2
        bounds = bounds if max(height, width) > TILE_SIZE else _UNBOUNDED
        yield Tile(pixels, np.array([[x, y]]), np.subtract([bounds], (x, y, x, y)))


def _group_regions(regions: np.ndarray, size: list[int], stride: int) -> np.ndarray:
    """Greedily merge (R, 4) regions where one window costs less than two.

    Returns:
        (T, 8): the box of each window, then that of the fish centers that it keeps. T is 0 if the
        whole image of `size` is better.
    """
    # With left and top negated, the union of two boxes is their maximum.
    signs = np.array([-1, -1, 1, 1])
    cores = regions * signs
    windows = np.minimum(np.ceil((cores + REGION_CONTEXT) / stride) * stride, [0, 0, *size])
    groups = np.hstack([windows, cores + REGION_MARGIN])
    if len(groups) > MAX_REGION_COUNT:
        return groups[:0]
    while True:
        unions = np.maximum(groups[:, None, :4], groups[:, :4])
        sides = unions[..., :2] + unions[..., 2:]
        costs = sides[..., 0] * sides[..., 1] + WINDOW_OVERHEAD
        is_possible = (sides.min(axis=2) >= 1) & (sides.max(axis=2) <= TILE_SIZE)
        savings = np.where(is_possible, costs.diagonal() + costs.diagonal()[:, None] - costs, 0)
        np.fill_diagonal(savings, 0)
        # Each pair of windows that prefer each other merges.
        rows, partners = np.arange(len(groups)), savings.argmax(axis=1)
        is_merged = (partners[partners] == rows) & (savings[rows, partners] > 0)
        if not is_merged.any():
            break
        groups = np.maximum(groups, groups[np.where(is_merged, partners, rows)])
        groups = groups[~is_merged | (rows < partners)]
    is_cheaper = costs.trace() < MAX_WINDOW_FRACTION * size[0] * size[1]
    return groups * np.tile(signs, 2) if is_cheaper and is_possible.diagonal().all() else groups[:0]


def _iter_mosaics(
    pyramid: ImagePyramid, scale: float, stride: int, groups: np.ndarray
) -> Iterator[Tile]:
    """Pack the windows of `_group_regions` side by side, since a detector call has a fixed cost."""
    origins, cores = groups[:, :2].astype(int), groups[:, 4:]
    sizes = groups[:, 2:4].astype(int) - origins
    cell_counts = -(-sizes // stride)
    mosaic_indices = cell_counts.prod(axis=1).cumsum() * stride**2 // (TILE_SIZE**2 + 1)
    for rows in np.split(np.arange(len(groups)), np.flatnonzero(np.diff(mosaic_indices)) + 1):
        cells, grid = pack_rectangles(cell_counts[rows], MOSAIC_SIDE_MULTIPLE)
        pixels = np.zeros((1, grid[1] * stride, grid[0] * stride, 3), np.uint8)
        starts = cells * stride
        for x, y, left, top, width, height in np.c_[starts, origins[rows], sizes[rows]].tolist():
            window = pyramid.resize_window(scale, (left, top), (width, height))
            pixels[0, y : y + height, x : x + width] = window
        offsets = origins[rows] - starts
        # A core at the image border exceeds its window, and would overlap the next.
        limits = np.tile(starts, 2), np.tile(starts + cell_counts[rows] * stride, 2)
        yield Tile(pixels, offsets, (cores[rows] - np.tile(offsets, 2)).clip(*limits))
