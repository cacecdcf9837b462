"""A light U-Net on a pretrained backbone."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle

from mmfish.models.layers import build_conv_block
from mmfish.models.segmentors.base import Segmentor
from mmfish.registry import MODELS

# Edges need large logits, which the weights do not reach in a short run. Chosen empirically.
LOGIT_GAIN = 4


def _upsample_bilinear(maps: Tensor) -> Tensor:
    return interpolate(maps, scale_factor=2.0, mode="bilinear")


@MODELS.register_module()
class FishUNet(Segmentor):
    """Decodes to stride 4, where each cell predicts the logits of its four subcells.

    Args:
        backbone: Returns feature maps at strides 4, 8 and so on, and lists their `channels`.
        channels: The decoder's channels at each of those strides.
        patch_size, loss: See `Segmentor`.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        channels: Sequence[int],
        patch_size: tuple[int, int] | None = None,
        loss: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(loss, patch_size)
        self.backbone = MODELS.build(backbone)
        levels = zip(self.backbone.channels, channels, strict=True)
        self.laterals = nn.ModuleList(
            nn.Conv2d(in_count, out_count, 1) for in_count, out_count in levels
        )
        self.mixers = nn.ModuleList(
            build_conv_block(out_count, out_count, 3) for out_count in channels
        )
        self.risers = nn.ModuleList(
            nn.Conv2d(coarse, out_count, 1) for out_count, coarse in pairwise(channels)
        )
        self.head = nn.Conv2d(channels[0], 4, 3, padding=1)

    def compute_logits(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        maps = self.mixers[-1](self.laterals[-1](features[-1]))
        for level in reversed(range(len(self.risers))):
            upsampled = _upsample_bilinear(self.risers[level](maps))
            maps = self.mixers[level](self.laterals[level](features[level]) + upsampled)
        return _upsample_bilinear(pixel_shuffle(LOGIT_GAIN * self.head(maps), 2).contiguous())[:, 0]
