import copy

import pytest
import torch
from torch import nn

from mmfish.engine.depthwise import DepthwiseConv2d, accelerate_depthwise_layers


@pytest.mark.parametrize("size", [(2, 6), (4, 12), (7, 5), (1, 1)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 1, 1), (5, 1, 2), (5, 2, 2), ((3, 7), (2, 1), (1, 3))]
)
def test_gradients_match_torch(size, kernel, stride, padding):
    torch.manual_seed(0)
    reference = nn.Conv2d(6, 6, kernel, stride, padding, groups=6, bias=False)
    layer = DepthwiseConv2d(6, 6, kernel, stride, padding, groups=6, bias=False)
    layer.load_state_dict(reference.state_dict())
    maps = torch.randn(3, *size, 6).permute(0, 3, 1, 2).requires_grad_()
    actual, expected = (
        torch.autograd.grad(module(maps).sin().sum(), [maps, module.weight])
        for module in (layer, reference)
    )
    torch.testing.assert_close(actual, expected)


def test_only_plain_depthwise_layers_are_converted(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    changes = [{}, {"bias": True}, {"dilation": 2}, {"groups": 2}, {"padding": "same"}]
    options = {"groups": 4, "bias": False}
    model = nn.Sequential(*(nn.Conv2d(4, 4, 5, **options | change) for change in changes))
    state = copy.deepcopy(model.state_dict())
    accelerate_depthwise_layers(model)
    assert [type(layer) for layer in model] == [DepthwiseConv2d, *[nn.Conv2d] * 4]
    torch.testing.assert_close(model.state_dict(), state)
