"""Packs rectangles into a small grid without overlap."""

import math

import numpy as np

WIDTH_COUNT = 4  # of the grids that are tried, from about half as wide as high; chosen empirically


def pack_rectangles(sizes: np.ndarray, side_multiple: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Place each rectangle, the tallest first, at the smallest y that is free below all others.

    Args:
        sizes: (N, 2) integer widths and heights, with N > 0.
        side_multiple: Both sides of the grid are multiples of it.

    Returns:
        The (N, 2) top left corners, and the width and height of the grid.
    """
    min_width = max(int(sizes[:, 0].max()), math.isqrt(sizes.prod(axis=1).sum() // 2))
    first_width = math.ceil(min_width / side_multiple) * side_multiple
    rectangles = sorted(enumerate(sizes.tolist()), key=lambda item: item[1][::-1], reverse=True)

    def pack_with_width(grid_width: int) -> tuple[np.ndarray, tuple[int, int]]:
        skyline, corners = [0] * grid_width, np.empty_like(sizes)
        for index, (width, height) in rectangles:
            y, x = min((max(skyline[x : x + width]), x) for x in range(grid_width - width + 1))
            skyline[x : x + width], corners[index] = [y + height] * width, (x, y)
        return corners, (grid_width, math.ceil(max(skyline) / side_multiple) * side_multiple)

    widths = range(first_width, first_width + WIDTH_COUNT * side_multiple, side_multiple)
    return min(map(pack_with_width, widths), key=lambda packing: math.prod(packing[1]))
