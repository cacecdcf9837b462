"""RetinaFace's context modules, which follow its feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmfish.models.layers import build_conv_block
from mmfish.registry import MODELS


class ContextModule(nn.Module):
    """Concatenates branches with 3x3, 5x5 and 7x7 receptive fields, built of 3x3 layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        quarter = channels // 4
        self.near = build_conv_block(channels, 2 * quarter, 3, relu=False)
        self.shared = build_conv_block(channels, quarter, 3)
        self.middle = build_conv_block(quarter, quarter, 3, relu=False)
        self.far = nn.Sequential(
            build_conv_block(quarter, quarter, 3), build_conv_block(quarter, quarter, 3, relu=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        shared = self.shared(features)
        return torch.cat([self.near(features), self.middle(shared), self.far(shared)], 1).relu()


@MODELS.register_module()
class ContextModules(nn.Module):
    """Applies a `ContextModule` to each (B, C, H, W) feature map, preserving its shape.

    Args:
        channels: The channels of every feature map.
        num_levels: The number of feature maps.
    """

    def __init__(self, channels: int, num_levels: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(ContextModule(channels) for _ in range(num_levels))

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(level(maps) for level, maps in zip(self.levels, features, strict=True))
