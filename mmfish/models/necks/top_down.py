"""A light neck: every level summed into the finest."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import interpolate

from mmfish.models.layers import build_conv_block
from mmfish.registry import MODELS


@MODELS.register_module()
class TopDownFusion(nn.Module):
    """Fuses feature maps into one of (B, out_channels, H, W), at the finest stride.

    Args:
        in_channels: The channels of each input. Each has twice the stride of the previous one.
        channels: The channels in which the levels are summed.
        out_channels: The channels of the output.
    """

    def __init__(self, in_channels: Sequence[int], channels: int, out_channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            build_conv_block(c, channels, 1, relu=False) for c in in_channels
        )
        self.mix = nn.Sequential(
            build_conv_block(channels, channels, 3), build_conv_block(channels, out_channels, 1)
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor]:
        *finer, fused = (
            lateral(maps) for lateral, maps in zip(self.laterals, features, strict=True)
        )
        for maps in reversed(finer):
            fused = maps + interpolate(fused, scale_factor=2.0)
        return (self.mix(fused.relu()),)
