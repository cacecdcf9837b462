"""Any timm network as a backbone, truncated after the last requested feature map."""

import logging
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfish.errors import MmfishError
from mmfish.models.backbones.pruning import prune_channels
from mmfish.registry import MODELS

# A depthwise channel that is inactive in training has zero variance. With the default of 1e-5, an
# unusual color that activates it is amplified 300 times and corrupts the whole image's predictions.
# Chosen empirically.
DEPTHWISE_NORM_EPS = 1e-3


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Maps (B, 3, H, W) RGB from 0 to 255 to a (B, C, H / s, W / s) map per stride s.

    Args:
        name: The timm model name.
        strides: The strides of the output feature maps.
        pretrained: Whether `init_weights` loads weights from Hugging Face. The constructor
            downloads nothing, so testing and export work offline.
        frozen_layers: The number of leading convolutions that are not trained, nor are the
            parameters of their batch normalization.
        block_count: The number of blocks that are kept of the last stage of a MobileNet. None keeps
            all.
        pruned_channels: The output channels to keep, by the name of a convolution; see
            `prune_channels`.
        normalize: False passes the pixels unchanged, which is faster. The network must start with a
            convolution and a batch normalization, whose statistics then absorb the normalization.
    """

    mean: Tensor
    inverse_std: Tensor

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        pretrained: bool = True,
        frozen_layers: int = 0,
        block_count: int | None = None,
        pruned_channels: Mapping[str, int] | None = None,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        self.normalize = normalize
        self.block_count, self.pruned_channels = block_count, pruned_channels or {}
        self.name, self.strides, self.pretrained = name, tuple(strides), pretrained
        self.network = self._create_network(pretrained=False)
        self.channels = self.network.feature_info.channels()
        settings = self.network.pretrained_cfg
        mean, std = (255 * torch.tensor(settings[key])[:, None, None] for key in ("mean", "std"))
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("inverse_std", 1 / std, persistent=False)
        convolutions = [layer for layer in self.network.modules() if isinstance(layer, nn.Conv2d)]
        for layer in convolutions[:frozen_layers]:
            layer.requires_grad_(False)
        for layer, norm in pairwise(self.network.modules()):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                norm.requires_grad_(layer.weight.requires_grad)
                if layer.groups > 1:
                    norm.eps = DEPTHWISE_NORM_EPS

    def _create_network(self, pretrained: bool) -> Any:
        with torch.device("meta"):
            reductions = timm.create_model(self.name, features_only=True).feature_info.reduction()
        if not set(self.strides) <= set(reductions):
            raise MmfishError(f"{self.name} has strides {reductions}, not {self.strides}.")
        indices = [reductions.index(stride) for stride in self.strides]
        network = timm.create_model(
            self.name, pretrained=pretrained, features_only=True, out_indices=indices
        )
        # The MobileNet family would still run the stages past the last output.
        stage = network.feature_info.get_dicts()[-1].get("stage")
        if stage is not None:
            network.blocks = network.blocks[:stage]
            network.blocks[-1] = network.blocks[-1][: self.block_count]
        for layer_name, channel_count in self.pruned_channels.items():
            prune_channels(network, layer_name, channel_count)
        return network

    def init_weights(self) -> None:
        if not self.pretrained:
            return
        # timm warns of the classifier's weights, which a backbone never has.
        logger = logging.getLogger("timm.models._builder")
        logger.addFilter(_filter_unexpected_keys)
        try:
            self.network.load_state_dict(self._create_network(pretrained=True).state_dict())
        except OSError as error:
            raise MmfishError(
                f"The pretrained weights of timm/{self.name} could not be fetched from "
                f"huggingface.co. They are needed once, and are then cached. {error}"
            ) from error
        finally:
            logger.removeFilter(_filter_unexpected_keys)
        if not self.normalize:
            self._fold_normalization()

    @torch.no_grad()
    def _fold_normalization(self) -> None:
        """Convert the first layer's statistics from those of normalized pixels to raw ones."""
        convolution, norm = [*self.network.children()][:2]
        std = 1 / self.inverse_std.mean()  # those of the three channels are within 2%
        norm.running_mean.mul_(std).add_((convolution.weight * self.mean).sum(dim=(1, 2, 3)))
        norm.running_var.mul_(std**2)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.normalize:
            images = (images - self.mean) * self.inverse_std
        return tuple(self.network(images))


def _filter_unexpected_keys(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Unexpected keys")
