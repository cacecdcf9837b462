from math import exp, log

import pytest
import torch
from torch import tensor

from mmfish.models import losses


def test_equations_5_and_6_by_a_two_way_softmax():
    # (background, fish) outputs of a positive, two negatives, and an anchor that does not count.
    outputs = [(0.5, 2.0), (1.0, -1.0), (0.0, 0.3), (0.0, 9.0)]
    probabilities = [exp(fish) / (exp(fish) + exp(background)) for background, fish in outputs]
    expected = -(log(probabilities[0]) + log(1 - probabilities[1]) + log(1 - probabilities[2])) / 3
    logits = tensor([fish - background for background, fish in outputs])
    positive, is_valid = tensor([True, False, False, False]), tensor([True, True, True, False])
    loss = losses.SoftmaxScoreLoss(2.0)(logits, positive, torch.zeros(4), is_valid)
    assert loss.item() == pytest.approx(2 * expected)


def test_equation_7_sums_components_and_averages_positives():
    loss = losses.EncodedKeypointLoss()(tensor([[0.5, 3.0], [0, -2]]), tensor([[0.0, 0], [0, -1]]))
    assert loss.item() == pytest.approx((0.125 + 2.5 + 0 + 0.5) / 2)


def test_equation_8_has_a_gradient_at_zero():
    coefficients = tensor([[4.0, -1.0], [0.0, 3.0]], requires_grad=True)
    loss = losses.ShapeVariationLoss(0.07)(coefficients, tensor([16.0, 0.25]).sqrt())
    assert loss.item() == pytest.approx(0.07 * (1 + 2 + 0 + 6) / 2)
    loss.backward()
    assert coefficients.grad.isfinite().all()


def test_distance_loss_is_normalized_and_masked():
    points = tensor([[[3.0, 4], [0, 0], [90, 90]]], requires_grad=True)
    labeled = tensor([[True, True, False]])
    loss = losses.KeypointDistanceLoss()(points, torch.zeros(1, 3, 2), labeled, tensor([50.0]))
    assert loss.item() == pytest.approx((5 + 0) / 2 / 50)
    loss.backward()
    assert points.grad[0, 1:].eq(0).all()


def test_quality_loss_is_focal_cross_entropy_over_the_positives():
    positive, is_valid = tensor([True, False]), tensor([True, True])
    loss = losses.QualityScoreLoss()(torch.zeros(2), positive, tensor([0.9, 0]), is_valid)
    assert loss.item() == pytest.approx(log(2) * (0.4**2 + 0.5**2))
