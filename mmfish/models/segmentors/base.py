"""The base class of mask models."""

from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmfish.inference.mask_predictor import MaskDatasetStats, MaskPredictor
from mmfish.models.adaptive import AdaptiveModel
from mmfish.models.batch import copy_to_device, stack_images
from mmfish.registry import MODELS

IGNORED_LOGIT = -30.0  # its cross-entropy as background is below single precision


class Segmentor(AdaptiveModel):
    """A network of mask logits. `MaskPredictor` runs it as it runs the exported graph.

    Args:
        loss: The config of the mask loss.
        patch_size: The width and height of the refinement stage's patches, if it has that stage.
    """

    prior_type = MaskDatasetStats

    def __init__(self, loss: dict[str, Any] | None, patch_size: tuple[int, int] | None) -> None:
        super().__init__()
        self.loss_mask = MODELS.build(loss or {"type": "mmfish.MaskLoss"})
        self.patch_size = patch_size

    def compute_logits(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) RGB from 0 to 255, to (B, H, W). H and W are multiples of 32."""
        raise NotImplementedError

    def describe_export(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """See `mmfish.engine.export.export_model_parts`."""
        image = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
        settings = {"prior": self.prior.to_dict(), "patch_size": self.patch_size}
        return "masks", settings, {"segmentor": (self, image, {1: "height", 2: "width"})}

    def build_predictor(self) -> MaskPredictor:
        return MaskPredictor(self.prior, self.patch_size, self._run_inference)

    @torch.no_grad()
    def _run_inference(self, images: np.ndarray) -> list[np.ndarray]:
        return [self(torch.from_numpy(images)).float().cpu().numpy()]

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "tensor") -> Any:
        """`inputs` are (H, W, 3) uint8 RGB images: a list, or stacked."""
        if mode == "predict":
            for image, sample in zip(inputs, data_samples, strict=True):
                sample.pred_instances = InstanceData(**vars(self.build_predictor()(image.numpy())))
            return data_samples
        device = next(self.parameters()).device
        images = copy_to_device(stack_images(inputs), device)
        logits = self.compute_logits(images.permute(0, 3, 1, 2).float())
        if mode == "loss":
            stacked = np.stack([sample.gt_mask for sample in data_samples])
            masks = copy_to_device(stacked, device).float()
            # An ignored pixel becomes correctly predicted background, which has no gradient.
            logits = logits.float().masked_fill(masks < 0, IGNORED_LOGIT)
            return self.loss_mask(logits, masks.clamp(min=0))
        return logits
