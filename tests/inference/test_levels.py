"""The search of pyramid levels, with a detector that is exact only within its range of lengths."""

import numpy as np
import pytest

from mmfish.inference.candidates import Candidates
from mmfish.inference.levels import search_levels
from mmfish.shape.keypoint_stats import compute_keypoint_stats


@pytest.fixture(scope="module")
def prior(make_labels):
    return compute_keypoint_stats(make_labels("top"))


def run_search(prior, size_factors, score=0.9):
    """Return the size factors that were found, and the searched scales relative to the first."""
    size_factors, scales = np.array(size_factors), []
    centers = 1000 * np.arange(len(size_factors))

    def detect(scale, regions):
        scales.append(scale / prior.scale)
        factors = (size_factors * scales[-1]).clip(0.45, 2) / scales[-1]
        points = centers[:, None] + prior.size * factors[:, None] * prior.shape.mean
        count = len(points)
        candidates = Candidates(
            np.full(count, score), points, np.ones(points.shape), np.ones((count, 1))
        )
        if regions is None:
            return candidates
        is_inside = (regions[:, :1] < centers) & (centers < regions[:, 2:3])
        return candidates.select_rows(is_inside.any(axis=0))

    points = np.concatenate(
        [part.points for part in search_levels(detect, prior, prior.scale, None)]
    )
    return np.abs(prior.shape.linear_fitter(points).axes) / prior.size, scales


def test_fish_of_the_training_size_cost_one_level(prior):
    found, scales = run_search(prior, [0.8, 1, 1.2])
    assert scales == [1] and found == pytest.approx([0.8, 1, 1.2], rel=0.01)


def test_a_twentyfold_range_in_one_frame_is_found_at_its_true_sizes(prior):
    expected = [0.2, 0.4, 1, 2.3, 4.4]
    found, scales = run_search(prior, expected)
    assert sorted(scales) == [0.25, 0.5, 1, 2, 4]
    assert np.unique(found.round(2)) == pytest.approx(expected, rel=0.01)


def test_a_doubtful_small_fish_does_not_start_a_finer_search(prior):
    assert run_search(prior, [0.3], score=0.3)[1] == [1]
