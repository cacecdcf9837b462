import numpy as np
import pytest

from mmfish.geometry.sampling import ImagePyramid
from mmfish.inference.tiles import TILE_SIZE, iter_tiles, pad_to_stride

STRIDE = 16


@pytest.mark.parametrize("scale", [0.3, 0.5, 0.81, 1, 1.7])
def test_mosaic_holds_aligned_windows_of_the_resized_image(scale):
    rng = np.random.default_rng(0)
    pyramid = ImagePyramid(rng.integers(256, size=(901, 1203, 3), dtype=np.uint8))
    corners = np.vstack([rng.uniform(0, 800, (5, 2)), [0, 0], [1163, 861]])
    regions = np.hstack([corners, corners + 40])
    resized = pad_to_stride(pyramid.resize(scale), STRIDE)

    [tile] = iter_tiles(pyramid, scale, STRIDE, 60, regions)

    assert tile.pixels.size < resized.size / 2
    assert (
        not (tile.offsets % STRIDE).any() and not (np.array(tile.pixels.shape[1:3]) % STRIDE).any()
    )
    grid = np.argwhere(np.ones(tile.pixels.shape[1:3]))[:, ::-1]
    rows, offsets = tile.locate_points(grid + 0.5)
    assert len(rows) == len(set(rows)), "a point belongs to two windows"
    points = grid[rows] + offsets
    centers = ((corners + 20) * scale).astype(int)
    assert set(map(tuple, centers)) <= set(map(tuple, points))
    errors = tile.pixels[0].reshape(-1, 3)[rows].astype(int) - resized[points[:, 1], points[:, 0]]
    assert np.quantile(np.abs(errors), 0.95) <= 4  # OpenCV 4 rounds to 1/32 pixel


def test_many_regions_are_divided_among_mosaics_of_bounded_size():
    pyramid = ImagePyramid(np.zeros((3000, 4000, 3), np.uint8))
    corners = np.mgrid[20:4000:200, 20:3000:200].reshape(2, -1).T

    tiles = list(iter_tiles(pyramid, 1, STRIDE, 60, np.hstack([corners, corners + 50])))

    assert len(tiles) > 1 and max(tile.pixels[..., 0].size for tile in tiles) < 1.3 * TILE_SIZE**2
    found = np.vstack([(t.bounds[:, :2] + t.bounds[:, 2:]) / 2 + t.offsets for t in tiles])
    assert sorted(found.tolist()) == sorted((corners + 25).tolist())


@pytest.mark.parametrize("regions", [[[0, 0, 3000, 20]], [[5000, 0, 5010, 10]]])
def test_region_that_fits_no_tile_falls_back_to_the_whole_image(regions):
    pyramid = ImagePyramid(np.zeros((500, 3000, 3), np.uint8))
    tiles = list(iter_tiles(pyramid, 1, STRIDE, 60, np.array(regions)))
    origins = np.vstack([tile.offsets for tile in tiles]).tolist()
    assert origins == [[0, 0], [TILE_SIZE - 64, 0], [2 * TILE_SIZE - 64, 0]]
