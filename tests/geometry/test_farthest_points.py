import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mmfish.geometry.farthest_points import sample_farthest_points

POINTS = np.random.default_rng(0).normal(size=(40, 3))


def test_each_selected_point_is_farthest_from_earlier_ones():
    selected, distances = sample_farthest_points(POINTS, 10)
    assert selected[0] == cdist([POINTS.mean(axis=0)], POINTS).argmin()
    for count in range(1, 10):
        assert selected[count] == cdist(POINTS[selected[:count]], POINTS).min(axis=0).argmax()
    assert distances == pytest.approx(cdist(POINTS[selected], POINTS).min(axis=0), abs=1e-6)


def test_identical_points_are_selected_once_in_order_of_priority():
    selected, _ = sample_farthest_points(np.ones((3, 2)), 5, lambda _: np.array([1, 3, 2]))
    assert selected == [1, 2, 0]
