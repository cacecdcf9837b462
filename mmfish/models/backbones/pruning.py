"""Structured pruning, which makes a pretrained network narrower before it is trained."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mmfish.errors import MmfishError


@torch.no_grad()
def prune_channels(network: nn.Module, layer_name: str, channel_count: int) -> None:
    """Keep the `channel_count` output channels of a convolution that matter most to the next.

    The convolution `layer_name` must be followed by batch normalization and a ReLU, and its output
    must reach only the next dense convolution, directly or through depthwise ones.
    """
    blocks = [
        (layer, norm)
        for layer, norm in pairwise(network.modules())
        if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
    ]
    layers, source = [layer for layer, _ in blocks], dict(network.named_modules()).get(layer_name)
    start = layers.index(source) if source in layers else len(layers)
    end = next((i for i in range(start + 1, len(layers)) if layers[i].groups == 1), None)
    if end is None or not 0 < channel_count <= layers[start].out_channels:
        raise MmfishError(f"The layer {layer_name!r} cannot be pruned to {channel_count} channels.")
    consumer, consumer_norm = blocks[end]
    gains = consumer_norm.weight / _compute_divisors(consumer_norm)
    influences = (consumer.weight * gains[:, None, None, None]).square().sum(dim=(0, 2, 3))
    importances = influences * _estimate_output_variances(blocks[end - 1][1])
    kept = importances.topk(channel_count).indices.sort().values
    for layer, norm in blocks[start:end]:
        layer.weight = nn.Parameter(layer.weight[kept])
        layer.out_channels = norm.num_features = channel_count
        if layer.groups > 1:
            layer.groups = layer.in_channels = channel_count
        for name in ("weight", "bias", "running_mean", "running_var"):
            getattr(norm, name).data = getattr(norm, name)[kept]
    consumer.weight, consumer.in_channels = nn.Parameter(consumer.weight[:, kept]), channel_count


def _compute_divisors(norm: Any) -> Tensor:
    return (norm.running_var + norm.eps).sqrt()


def _estimate_output_variances(norm: Any) -> Tensor:
    """Return the (C,) variances after `norm` and a ReLU, for normally distributed inputs."""
    quantiles = torch.special.ndtri(torch.linspace(0.01, 0.99, 50))[:, None]
    deviations = norm.running_var.sqrt() / _compute_divisors(norm)
    return (quantiles * deviations * norm.weight + norm.bias).relu().var(dim=0)
