import numpy as np
import pytest

from mmfish.geometry.upright import compute_duplicate_ious, compute_merge_scores


def test_box_around_two_fish_gets_the_lower_of_their_scores():
    boxes = np.array([[0, 0, 100, 40], [0, 0, 55, 30], [50, 10, 100, 40], [200, 0, 250, 30]], float)
    scores = np.array([0.9, 0.8, 0.6, 0.9])
    assert compute_merge_scores(boxes, scores) == pytest.approx([0.6, 0, 0, 0])


@pytest.mark.parametrize(
    "inner_boxes",
    [
        [[0, 0, 20, 10], [80, 30, 100, 40]],  # small fish in front of a large one
        [[0, 0, 50, 20], [10, 15, 60, 35]],  # they span only a part of it
        [[0, 0, 95, 40], [50, 10, 100, 40]],  # one is a duplicate of it
    ],
)
def test_large_fish_is_not_taken_for_two(inner_boxes):
    boxes = np.array([[0, 0, 100, 40], *inner_boxes], float)
    assert compute_merge_scores(boxes, np.full(3, 0.9))[0] == 0


def test_only_a_better_box_of_the_same_class_makes_a_duplicate():
    boxes = np.array([[0, 0, 40, 10], [0, 0, 20, 10], [0, 0, 40, 10]], float)
    ious = compute_duplicate_ious(boxes, np.array([0.9, 0.5, 0.4]), np.array([0, 0, 1]))
    assert ious == pytest.approx([0, 0.5, 0])
