"""Adapts MMPose's top-down heads to the normalized coordinates of `AffineCrops`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModule
from mmpose.codecs import RegressionLabel, UDPHeatmap
from mmpose.datasets.transforms import GenerateTarget, PackPoseInputs
from mmpose.models.heads import RegressionHead
from torch import Tensor

from mmfish.errors import MmfishError


class MMPoseHead(BaseModule):
    """The head's `decoder`, whose config is `codec`, also encodes its targets."""

    def __init__(self, head: Any, codec: dict[str, Any]) -> None:
        super().__init__()
        self.head, self.size = head, np.array(codec["input_size"])
        self.encode, self.pack = GenerateTarget({"_scope_": "mmpose", **codec}), PackPoseInputs()

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        if type(self.head) is RegressionHead and type(self.head.decoder) is RegressionLabel:
            return self.head(features).float() + torch.tensor(0.5 / self.size - 0.5).to(
                features[-1]
            )
        if torch.jit.is_tracing():
            raise MmfishError(
                f"{type(self.head).__name__} decodes in NumPy, which cannot be exported. "
                "mmfish.PeakHead and RegressionHead can."
            )
        points = np.concatenate(
            [instances.keypoints for instances in self.head.predict(features, None)]
        )
        if isinstance(self.head.decoder, UDPHeatmap):
            points *= (self.size - 1) / self.size  # it encodes by size - 1 and decodes by size
        # MMPose puts pixel centers at integer coordinates.
        return torch.tensor((points + 0.5) / self.size - 0.5).to(features[-1])

    def loss(
        self, features: Sequence[Tensor], points: Tensor, labeled: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the losses and, since decoding is slow, `points` as the predictions."""
        pixels = ((points.detach().cpu().numpy() + 0.5) * self.size - 0.5).astype(np.float32)
        placeholder_image, samples = np.zeros((1, 1, 3), np.uint8), []
        for keypoints, weights in zip(pixels, labeled.float().cpu().numpy(), strict=True):
            results = {
                "img": placeholder_image,
                "keypoints": keypoints[None],
                "keypoints_visible": weights[None],
            }
            samples.append(self.pack(self.encode(results))["data_samples"].to(points.device))
        # Some heads convert their outputs to NumPy, which has no bfloat16.
        with torch.autocast(points.device.type, enabled=False):
            features = tuple(maps.float() for maps in features)
            losses = self.head.loss(features, samples, {"compute_acc": False})
        return {name: value for name, value in losses.items() if "loss" in name}, points.detach()
