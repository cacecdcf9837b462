import pytest
import torch
from mmengine.logging import MessageHub

from mmfish.engine import Muon, ProgressLR
from mmfish.engine.muon import orthogonalize


def test_orthogonalize_equalizes_singular_values():
    matrices = torch.randn(2, 20, 50, generator=torch.manual_seed(0))
    values = torch.linalg.svdvals(orthogonalize(matrices * torch.logspace(-1, 0, 20)[:, None], 5))
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("steps", [1, 3, 4, 9])
@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_orthogonalize_applies_the_polynomial_to_singular_values(shape, steps):
    matrix = torch.randn(shape, generator=torch.manual_seed(0)) * torch.logspace(-2, 0, shape[1])
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm(4)
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (left * values @ right).float()
    torch.testing.assert_close(orthogonalize(matrix[None], steps)[0], expected, atol=2e-3, rtol=0)
    assert not orthogonalize(torch.zeros(1, *shape), steps).any()


def test_muon_matches_adam_on_vectors():
    actual, reference = (torch.nn.Parameter(torch.arange(5.0)) for _ in range(2))
    optimizers = Muon([actual], lr=0.1), torch.optim.Adam([reference], lr=0.1, betas=(0.9, 0.99))
    for weight, optimizer in zip((actual, reference), optimizers, strict=True):
        for _ in range(10):
            optimizer.zero_grad()
            (weight - 2.2).pow(4).sum().backward()
            optimizer.step()
    assert actual.tolist() == pytest.approx(reference.tolist(), abs=1e-4)


def test_muon_fits_wide_and_tall_convolutions():
    torch.manual_seed(0)
    for shape in ((16, 32, 3, 3), (64, 16, 1, 1)):
        expected = 0.1 * torch.randn(shape)
        weight = torch.nn.Parameter(torch.zeros(shape).to(memory_format=torch.channels_last))
        optimizer = Muon([weight], lr=0.01)
        for _ in range(150):
            optimizer.zero_grad()
            (weight - expected).square().sum().backward()
            optimizer.step()
        assert (weight - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(("progress", "rate"), [(0.05, 0.5), (0.3, 1), (0.75, 0.5), (1, 0)])
def test_learning_rate_follows_progress(progress, rate):
    MessageHub.get_instance(f"progress {progress}").update_info("progress", progress)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=1)
    ProgressLR(optimizer, warmup=0.1, decay=0.5)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)
