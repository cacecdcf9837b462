import numpy as np
import pytest

from mmfish.geometry.nms import keypoint_nms
from mmfish.geometry.sampling import ImagePyramid


def test_nms_suppresses_duplicate_and_keeps_crossing_and_adjacent_fish():
    horizontal = np.array([-50, 50], complex)
    fish = np.stack([horizontal, horizontal + 5j, horizontal * 1j, horizontal + 20j, -horizontal])
    radii = np.full(5, 15.0)
    assert keypoint_nms(fish, radii)[0] == [0, 2, 3, 4]
    kept, neighbors = keypoint_nms(fish, radii, alternatives=fish[:, ::-1])
    assert kept == [0, 2, 3]
    assert neighbors[0].tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("count", [0, 1, 500])
def test_blocked_nms_matches_sequential_nms(count):
    rng = np.random.default_rng(count)
    fish = rng.uniform(5000, 5200, (count, 4)).view(complex)
    radii = rng.choice([0.0, 15.0, 30.0], count)
    distances, reversed_distances = (
        np.sqrt((np.abs(fish[:, None] - other) ** 2).mean(axis=2))
        for other in (fish, fish[:, ::-1])
    )
    expected = []
    for row in range(count):
        if (np.minimum(distances, reversed_distances)[expected, row] > radii[expected]).all():
            expected.append(row)
    kept, neighbors = keypoint_nms(fish, radii, alternatives=fish[:, ::-1])
    assert kept == expected
    assert np.array_equal(neighbors, (distances <= radii[:, None])[expected])


def render_gaussian(center):
    y, x = np.mgrid[:301, :403] + 0.5
    return (255 * np.exp(-(np.abs(x + 1j * y - center) ** 2) / 288)).round().astype(np.uint8)


def compute_centroid(image):
    y, x = np.indices(image.shape) + 0.5
    return np.average(x + 1j * y, weights=image)


@pytest.mark.parametrize("scale", [0.2, 0.25, 0.45, 0.7, 1, 1.6])
def test_resizing_multiplies_coordinates(scale):
    resized = ImagePyramid(render_gaussian(200.3 + 140.8j)).resize(scale)
    assert compute_centroid(resized) == pytest.approx((200.3 + 140.8j) * scale, abs=0.03)


@pytest.mark.parametrize("step", [0.8, 1j, 3 * np.exp(2j)])
@pytest.mark.parametrize("side", [1j, -1j])
def test_crop_pixels_follow_affine_transform(step, side):
    center = 200 + 140j
    patch = ImagePyramid(render_gaussian(center + 6 * step - 4 * side * step)).extract_crop(
        center, step, side * step, (160, 120)
    )
    assert compute_centroid(patch) == pytest.approx(86 + 56j, abs=0.05)
