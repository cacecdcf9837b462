"""The U-Net of Yu et al., "Intelligent Measurement of Morphological Characteristics of Fish"."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from mmfish.models.segmentors.base import Segmentor
from mmfish.registry import MODELS

Layer = tuple[int, int]  # kernel and dilation
PLAIN, DILATED, POINTWISE = (3, 1), (3, 2), (1, 1)
DEPTH = 5  # the number of levels in the paper
DILATED_LEVELS = 2  # the finest ones
LUMA_WEIGHTS = 0.299, 0.587, 0.114  # ITU-R BT.601


def _build_conv_layers(in_channels: int, channels: int, layers: Sequence[Layer]) -> nn.Sequential:
    block = nn.Sequential()
    for kernel, dilation in layers:
        padding = dilation * (kernel // 2)
        block.append(nn.Conv2d(in_channels, channels, kernel, padding=padding, dilation=dilation))
        block.append(nn.ReLU(inplace=True))
        in_channels = channels
    return block


@MODELS.register_module()
class DilatedUNet(Segmentor):
    """A U-Net on the whole image in grayscale, with dilated convolutions at the finest levels.

    Args:
        dilated: False gives the plain U-Net that the paper compares with.
        channels: The channels of the finest level. They double at each coarser level.
        dropout: The dropout probability at the two coarsest levels.
        loss: The config of the mask loss.
    """

    luma_weights: Tensor

    def __init__(
        self,
        dilated: bool = True,
        channels: int = 64,
        dropout: float = 0.5,
        loss: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(loss, patch_size=None)
        self.register_buffer("luma_weights", torch.tensor(LUMA_WEIGHTS).view(3, 1, 1), False)
        self.encoders, self.risers, self.decoders = (nn.ModuleList() for _ in range(3))
        for level in range(DEPTH):
            width, is_dilated = channels << level, dilated and level < DILATED_LEVELS
            down = (PLAIN, DILATED, POINTWISE) if is_dilated else (PLAIN, PLAIN)
            encoder = _build_conv_layers(width // 2 if level else 1, width, down)
            self.encoders.append(encoder.append(nn.Dropout(dropout if level >= DEPTH - 2 else 0)))
            if level < DEPTH - 1:
                up = (DILATED, POINTWISE, PLAIN) if is_dilated else (PLAIN, PLAIN)
                self.decoders.append(_build_conv_layers(2 * width, width, up))
                self.risers.append(
                    nn.Sequential(
                        nn.Upsample(scale_factor=2),
                        nn.Identity(),  # keeps the convolution's index in the state dict
                        nn.Conv2d(2 * width, width, 2, padding=1),
                        nn.ReLU(inplace=True),
                    )
                )
        self.head = _build_conv_layers(channels, 2, [PLAIN]).append(nn.Conv2d(2, 1, 1))

    def init_weights(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        # The output passes through only two ReLU channels, which often die under random
        # initialization. Both start active, with opposite signs. If the first dies, the last bias
        # lets the second predict foreground alone.
        _, hidden_bias, last_weight, last_bias = self.head.parameters()
        hidden_bias.data.copy_(torch.tensor([1.0, 4.0]))
        nn.init.constant_(last_bias, 3.0)
        last_weight.data.view(2).copy_(torch.tensor([1.0, -1.0]))

    def compute_logits(self, images: Tensor) -> Tensor:
        maps = (images * self.luma_weights).sum(1, keepdim=True) / 255
        skips = []
        for level, encoder in enumerate(self.encoders):
            maps = encoder(max_pool2d(maps, 2) if level else maps)
            skips.append(maps)
        for level in reversed(range(DEPTH - 1)):
            # Without its first row and column, the 2x2 convolution is padded only at the end.
            upsampled = self.risers[level](maps)[:, :, 1:, 1:]
            maps = self.decoders[level](torch.cat([skips[level], upsampled], dim=1))
        return self.head(maps)[:, 0]
