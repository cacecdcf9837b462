import pytest
import torch
from torch import nn

from mmfish.errors import MmfishError
from mmfish.models.backbones.pruning import prune_channels
from mmfish.models.layers import build_conv_block


def build_network(has_depthwise_layer):
    torch.manual_seed(0)
    depthwise = nn.Conv2d(8, 8, 3, groups=8, bias=False), nn.BatchNorm2d(8), nn.ReLU()
    middle = depthwise if has_depthwise_layer else ()
    return nn.Sequential(*build_conv_block(3, 8, 3), *middle, *build_conv_block(8, 4, 1)).eval()


@pytest.mark.parametrize("has_depthwise_layer", [False, True])
@torch.no_grad()
def test_pruning_unused_channels_preserves_the_output(has_depthwise_layer):
    network, images = build_network(has_depthwise_layer), torch.randn(2, 3, 9, 9)
    network[-3].weight[:, [0, 3]] = 0
    network[-5].bias[6] = -100  # the ReLU never passes this channel
    expected = network(images)

    prune_channels(network, "0", 5)

    assert network[0].weight.shape == (5, 3, 3, 3)
    torch.testing.assert_close(network(images), expected)


@pytest.mark.parametrize(("layer_name", "channel_count"), [("stem", 4), ("3", 2), ("0", 9)])
def test_impossible_pruning_names_the_layer(layer_name, channel_count):
    with pytest.raises(MmfishError, match=f"{layer_name!r} cannot be pruned"):
        prune_channels(build_network(False), layer_name, channel_count)
