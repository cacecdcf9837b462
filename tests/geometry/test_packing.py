import numpy as np
import pytest

from mmfish.geometry.packing import pack_rectangles


@pytest.mark.parametrize("count", [1, 2, 8, 100])
def test_rectangles_lie_in_the_grid_without_overlap(count):
    sizes = np.random.default_rng(count).integers(3, 9, (count, 2))

    corners, (width, height) = pack_rectangles(sizes, 2)

    coverage = np.zeros((height, width), int)
    for (x, y), (columns, rows) in zip(corners, sizes, strict=True):
        coverage[y : y + rows, x : x + columns] += 1
    assert width % 2 == height % 2 == 0
    assert coverage.max() == 1 and coverage.sum() == sizes.prod(axis=1).sum()
    assert count < 8 or coverage.mean() > 0.75
