"""The base class of box detectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from mmfish.inference.box_predictor import BoxPredictor, BoxSettings
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.inference.upright_box_predictor import UprightBoxPredictor
from mmfish.models.adaptive import AdaptiveModel
from mmfish.models.batch import copy_to_device, stack_images
from mmfish.models.network import ConfigType
from mmfish.shape.box_stats import BoxDatasetStats


class BoxDetector(AdaptiveModel):
    """`test_cfg` has fields of `settings_type`."""

    prior_type = BoxDatasetStats
    settings_type: Any = BoxSettings
    detector: Any

    def __init__(self, test_cfg: ConfigType | None = None) -> None:
        super().__init__()
        self.settings = self.settings_type(**(test_cfg or {}))

    def build_predictor(self) -> BoxPredictor | UprightBoxPredictor:
        return BoxPredictor(self.prior, self.settings, self.run_inference)

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "tensor") -> Any:
        """`inputs` are (H, W, 3) uint8 RGB images."""
        if mode == "predict":
            for image, sample in zip(inputs, data_samples, strict=True):
                predictions = self.build_predictor()(image.numpy(), MIN_SCORE)
                sample.set_metainfo({"prior": self.prior})
                sample.pred_instances = InstanceData(**vars(predictions))
            return data_samples
        images = copy_to_device(stack_images(inputs), next(self.parameters()).device)
        return self.loss(images, data_samples) if mode == "loss" else self.forward_raw(images)

    def forward_raw(self, images: Tensor) -> Any:
        return self.detector(images)

    def run_inference(self, images: np.ndarray) -> list[np.ndarray]:
        """Return (N,) scores, (N, 5) boxes and (N, C) species of a (1, H, W, 3) image."""
        raise NotImplementedError

    def loss(self, images: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        raise NotImplementedError
