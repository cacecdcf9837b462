import numpy as np
import pytest

from mmfish.shape.pca import PrincipalComponents


@pytest.fixture
def vectors():
    rng = np.random.default_rng(0)
    return rng.normal(size=(500, 8)) @ rng.normal(size=(8, 8)) + rng.normal(size=8)


def compute_covariance(components):
    return components.directions.T * components.variances @ components.directions


def test_components_reproduce_covariance_in_descending_order(vectors):
    components = PrincipalComponents.fit(vectors)
    assert compute_covariance(components) == pytest.approx(np.cov(vectors.T, bias=True))
    assert (np.diff(components.variances) <= 0).all()


def test_sigma_points_reproduce_mean_and_covariance(vectors):
    points, weights = PrincipalComponents.fit(vectors).compute_sigma_points()
    assert len(points) == 17
    assert weights == pytest.approx([3 / 11] + [1 / 22] * 16)
    assert weights @ points == pytest.approx(vectors.mean(axis=0))
    sample_covariance = np.cov(points.T, aweights=weights, bias=True)
    assert sample_covariance == pytest.approx(np.cov(vectors.T, bias=True))


def test_zero_perturbation_preserves_covariance(vectors):
    components = PrincipalComponents.fit(vectors)
    assert compute_covariance(components.apply_perturbation(0, 0, 0)) == pytest.approx(
        compute_covariance(components)
    )


def test_a_shift_in_x_adds_its_variance_to_every_pair_of_xs(vectors):
    components = PrincipalComponents.fit(vectors)
    added = compute_covariance(components.apply_perturbation(4, 0, 0)) - compute_covariance(
        components
    )
    is_x = np.arange(8) % 2 == 0
    assert added == pytest.approx(np.var([-4, -2, 0, 2, 4]) * np.outer(is_x, is_x))
