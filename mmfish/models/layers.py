"""Building blocks that several networks share."""

from torch import nn


def build_conv_block(
    in_channels: int, out_channels: int, kernel: int, relu: bool = True
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )
