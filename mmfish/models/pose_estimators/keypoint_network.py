"""A top-down network, from crops to keypoints."""

import inspect

import torch
from torch import Tensor

from mmfish.models.backbones import TimmBackbone
from mmfish.models.network import ConfigType, NeckConfig, Network, build_module
from mmfish.registry import MODELS

# The parameters by which heads take the keypoint count.
KEYPOINT_COUNTS = ("out_channels", "num_joints")
PIXEL_MEAN, PIXEL_STD = 115, 58  # those of ImageNet, averaged over the channels


class KeypointNetwork(Network):
    """Takes (N, 3, H, W) RGB from 0 to 255. `build_head` sizes the head to the labels."""

    def __init__(
        self,
        backbone: ConfigType,
        head: ConfigType,
        neck: NeckConfig = None,
    ) -> None:
        super().__init__(backbone, None, neck)
        self.head_config = head

    def build_head(self, num_keypoints: int, size: tuple[int, int]) -> None:
        example = torch.zeros(1, 3, size[1], size[0], device=next(self.parameters()).device)
        training = self.training
        with torch.no_grad():
            self.channels = self.eval().extract_features(example)[-1].shape[1]
        self.train(training)
        config = {"in_channels": self.channels, **self.head_config}
        accepted = inspect.signature(MODELS.get(config["type"])).parameters
        config |= {name: num_keypoints for name in KEYPOINT_COUNTS if name in accepted}
        self.from_mmpose = "decoder" in config
        if self.from_mmpose:
            from mmfish.models.heads.mmpose_head import MMPoseHead

            config["decoder"] = _resize_codec_config(config["decoder"], size)
            self.head = MMPoseHead(build_module(config), config["decoder"])
        else:
            self.head = build_module(config)

    def preprocess_images(self, images: Tensor) -> Tensor:
        """Normalize (N, 3, H, W) float `images`, unless the backbone does so itself."""
        if isinstance(self.backbone, TimmBackbone):
            return images
        return (images - PIXEL_MEAN) / PIXEL_STD


def _resize_codec_config(codec: ConfigType, size: tuple[int, int]) -> ConfigType:
    """Return `codec` for an input of `size`, with the same heatmap stride."""
    resized = {**codec, "input_size": size}
    if "heatmap_size" in codec:
        stride = codec["input_size"][0] // codec["heatmap_size"][0]
        resized["heatmap_size"] = size[0] // stride, size[1] // stride
    return resized
