from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import pytest

from mmfish.datasets.fish_dataset import build_training_frame
from mmfish.datasets.transforms.crossings import add_crossing_fish
from mmfish.geometry.sampling import sample_image
from mmfish.shape.keypoint_stats import compute_keypoint_stats
from mmfish.structures import HIDDEN, Fish


@pytest.fixture
def make_example(make_labels):
    """Return a frame with one dark fish, and its dataset statistics."""
    labels = make_labels("top", count=40)
    keypoints = labels.concatenate_fish().keypoints[0]
    keypoints = keypoints - keypoints.mean(axis=0) + (520, 480)
    np.random.seed(0)

    def build_example(background, fish_pixels=48, others=()):
        prior = replace(compute_keypoint_stats(labels, fish_pixels=fish_pixels), upright=False)
        pixels = np.broadcast_to(background, (1000, 1000, 3)).astype(np.uint8, order="C")
        for first, second in combinations(keypoints.round().astype(int).tolist(), 2):
            cv2.line(pixels, first, second, (20,) * 3, 12)
        fish = Fish.create([keypoints, *(keypoints + offset for offset in others)])
        return build_training_frame(pixels, fish, prior, drop_outliers=False), prior

    return build_example


@pytest.mark.parametrize("fish_pixels", [48, 20])  # 20 drops the finest pyramid level
def test_pasted_keypoints_lie_on_the_pasted_fish(make_example, fish_pixels):
    example, prior = make_example(200, fish_pixels)
    original_pixels, hidden_count = example.image.get_level(1)[0].copy(), 0
    for _ in range(20):
        result = add_crossing_fish(example, prior)
        pixels, scale = result.image.get_level(1)
        points = result.fish.keypoints @ (1, 1j)
        assert points.shape == (2, len(prior.skeleton))
        assert sample_image(pixels, points * scale - (0.5 + 0.5j)).max() < (20 + 200) / 2
        assert 10 < abs(points[0].mean() - points[1].mean()) < 90
        assert (pixels > 190).mean() > 0.95
        assert (result.fish.visibility[1] != HIDDEN).all()
        hidden_count += (result.fish.visibility[0] == HIDDEN).sum()
    assert hidden_count > 0
    np.testing.assert_array_equal(example.image.get_level(1)[0], original_pixels)
    assert (example.fish.visibility != HIDDEN).all()


def test_fish_on_a_cluttered_background_is_not_pasted(make_example):
    blocks = np.random.default_rng(0).integers(0, 256, (125, 125, 1))
    example, prior = make_example(blocks.repeat(8, axis=0).repeat(8, axis=1))
    assert all(add_crossing_fish(example, prior) is example for _ in range(5))


def test_fish_with_a_neighbor_is_not_pasted(make_example):
    example, prior = make_example(200, others=[(5, 5)])
    assert all(add_crossing_fish(example, prior) is example for _ in range(5))
