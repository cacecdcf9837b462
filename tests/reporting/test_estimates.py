import numpy as np
import pytest

from mmfish.reporting.sample import Estimate


def test_independent_values_get_student_t_interval():
    estimate = Estimate.from_values(np.array([2.0, 4, 4, 4, 5, 5, 7, 9]), np.arange(8))
    assert estimate.margin == pytest.approx(2.3646 * 2.13809 / 8**0.5, rel=1e-4)
    assert estimate.format_interval() == "3.21 to 6.79"


@pytest.mark.parametrize("between_photos", [0, 20])
def test_interval_coverage_holds_for_values_correlated_within_photos(between_photos):
    random, photos = np.random.default_rng(0), np.repeat(np.arange(12), 10)
    samples = 200 + random.normal(0, between_photos, (600, 12))[:, photos]
    samples += random.normal(0, 10, samples.shape)
    estimates = [Estimate.from_values(values, photos) for values in samples]
    assert 0.93 < np.mean([abs(item.mean - 200) < item.margin for item in estimates]) < 0.985


def test_single_value_has_no_interval():
    assert not Estimate.from_values(np.array([3.0]), np.arange(1)).has_interval
