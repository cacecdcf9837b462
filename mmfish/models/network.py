"""The backbone-neck-head network that the detectors and keypoint estimators are built from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModule, Sequential
from torch import Tensor, nn

from mmfish.registry import MODELS

ConfigType = dict[str, Any]
NeckConfig = ConfigType | Sequence[ConfigType] | None


def build_module(config: ConfigType) -> Any:
    """Build a module. One of MMPose is built in that scope, since it names its parts without it."""
    if str(config["type"]).startswith("mmpose."):
        config = {"_scope_": "mmpose", **config}
    return MODELS.build(config)


@torch.no_grad()
def run_inference(network: nn.Module, images: np.ndarray) -> list[np.ndarray]:
    """Run `network` in float32 on (B, H, W, 3) uint8 `images`, as its exported graph would run."""
    device = next(network.parameters()).device
    with torch.autocast(device.type, enabled=False):
        return [output.cpu().numpy() for output in network(torch.from_numpy(images).to(device))]


class Network(BaseModule):
    """A backbone, any number of necks and a head. It is exported as one graph.

    Args:
        backbone: Maps (B, 3, H, W) RGB from 0 to 255 to a sequence of feature maps.
        head: Maps the feature maps to decoded predictions. None leaves it to a subclass.
        neck: One config, or several that are applied in order.
    """

    def __init__(
        self, backbone: ConfigType, head: ConfigType | None, neck: NeckConfig = None
    ) -> None:
        super().__init__()
        self.backbone = build_module(backbone)
        self.neck = Sequential(*map(build_module, [neck] if isinstance(neck, dict) else neck or []))
        self.head: Any = head and build_module(head)

    def preprocess_images(self, images: Tensor) -> Tensor:
        """Convert (B, H, W, 3) uint8 RGB to the backbone's input."""
        return images.permute(0, 3, 1, 2).float()

    def extract_features(self, images: Tensor) -> Sequence[Tensor]:
        return self.neck(self.backbone(self.preprocess_images(images)))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.head(self.extract_features(images))
