import numpy as np
import pytest
from scipy.ndimage import binary_fill_holes, gaussian_filter

from mmfish.geometry.corners import fit_rotated_box, rotated_to_corners
from mmfish.geometry.outlines import compute_outline_area, fill_outline, trace_outline


@pytest.mark.parametrize("seed", range(5))
def test_trace_and_fill_round_trip(seed):
    noise = np.random.default_rng(seed).normal(size=(40, 60))
    mask = binary_fill_holes(gaussian_filter(noise, 1.5) > 0.05)
    outline = trace_outline(mask)
    assert np.array_equal(fill_outline(outline, 60, 40), mask)
    assert compute_outline_area(outline) == mask.sum()


def test_fill_clips_to_image_without_dilation():
    mask = fill_outline([np.array([[-5.0, 2], [4, 2], [4, 50], [-5, 50]])], 10, 8)
    assert mask[2:, :4].all()
    assert mask.sum() == 24


@pytest.mark.parametrize("degrees", [-89, -30, 0, 45, 89])
def test_rotated_box_round_trips_through_corners(degrees):
    box = np.array([3000, 2000, 80, 20, degrees], float)
    assert fit_rotated_box(rotated_to_corners(box[None])[0]) == pytest.approx(box, abs=1e-3)
