import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmfish.geometry.affine_crops import AffineCrops
from mmfish.geometry.sampling import ImagePyramid
from mmfish.shape import SimilarityTransform
from mmfish.shape.crops import CropSettings, build_aligned_crops, build_full_image_crop

SIZE = 96, 64


def build_crops(x, y, length, depth, degrees, mirrored):
    axis = np.exp(1j * np.radians([degrees]))
    return build_aligned_crops(
        SimilarityTransform(np.array([complex(x, y)]), axis, np.array([mirrored])), (length, depth)
    )


crop_strategy = st.builds(
    build_crops,
    *[st.floats(110, 146)] * 2,
    st.floats(60, 200),
    st.floats(40, 120),
    st.floats(-360, 360),
    st.booleans(),
)


@settings(derandomize=True, deadline=None)
@given(crop_strategy, st.complex_numbers(max_magnitude=5000))
def test_points_round_trip_through_crop(views, point):
    points = np.array([[point]])
    assert views.to_image(views.to_crop(points)) == pytest.approx(points, abs=1e-8)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(crop_strategy, st.complex_numbers(max_magnitude=0.2))
def test_crop_pixels_match_transformed_points(views, crop_point):
    [[image_point]] = views.to_image(np.array([[crop_point]]))
    pixel_centers = np.add.outer(1j * np.arange(256), np.arange(256)) + (0.5 + 0.5j)
    image = (
        (255 * np.exp(-(np.abs(pixel_centers - image_point) ** 2) / 18)).round().astype(np.uint8)
    )
    crop = views.extract_pixels(ImagePyramid(np.dstack([image] * 3)), SIZE)[0, ..., 0]
    crop_grid = np.add.outer(
        *((np.arange(n) + 0.5) / n * u for n, u in zip(SIZE[::-1], (1j, 1), strict=True))
    )
    centroid = (crop * (crop_grid - (0.5 + 0.5j))).sum() / crop.sum()
    assert abs(views.to_image(np.array([[centroid]]))[0, 0] - image_point) < 0.05


def test_full_image_crop_is_identity():
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)
    assert (
        build_full_image_crop(96, 64, zoom=1).extract_pixels(ImagePyramid(image), SIZE)[0] == image
    ).all()


def test_a_mirrored_crop_swaps_left_and_right():
    views = AffineCrops(np.zeros(2, complex), np.array([1, -1 + 0j]), np.array([1j, 1j]))
    assert views.swap_flip_pairs(np.array([[0, 1, 2]] * 2), np.array([0, 2, 1])).tolist() == [
        [0, 1, 2],
        [0, 2, 1],
    ]


@pytest.mark.parametrize("kind", ["level", "upright", "fixed"])
def test_each_crop_kind_contains_fish_at_any_heading(kind):
    windows = {"level": (1.25, 0.5), "upright": (1.25, 0.5), "fixed": (110, 110)}
    crops = CropSettings.from_windows(windows, kind, 100)
    axes = 100 * np.exp(1j * np.radians(np.arange(0, 360, 15)))
    views = crops.build_crops(SimilarityTransform(np.full(24, 300j), axes, np.zeros(24, bool)))
    crop_points = views.to_crop(300j + axes[:, None] * np.array([0.5, -0.5, 0.12j, -0.12j]))
    assert np.abs(crop_points.view(float)).max(axis=1).min() > 0.3
    assert np.abs(crop_points.view(float)).max() < 0.5
    assert crops.size == ((160, 64) if kind == "level" else (96, 96))
    assert (views.x_axes.imag == 0).all() == (kind != "level")
