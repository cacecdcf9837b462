"""The base class of keypoint models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmfish.models.adaptive import AdaptiveModel
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import Fish

OFFSET_UNIT = 5  # pixels; with a smaller unit the offset does not converge in a short run


class BaseKeypointEstimator(AdaptiveModel):
    """Holds the predictor's settings and the constant offset between labels and pixels."""

    prior_type = KeypointDatasetStats

    def __init__(self, settings: Any, learn_offset: bool) -> None:
        super().__init__()
        self.label_offset = nn.Parameter(torch.zeros(2), requires_grad=learn_offset)
        self._settings = settings

    @property
    def offset_pixels(self) -> Tensor:
        return OFFSET_UNIT * self.label_offset

    @property
    def settings(self) -> Any:
        return replace(self._settings, label_offset=tuple(self.offset_pixels.tolist()))

    def add_predictions(
        self, inputs: Any, samples: Any, predict_image: Callable[[np.ndarray, Any], Fish]
    ) -> Any:
        """Set each sample's `pred_instances` to the result of `predict_image`."""
        for image, sample in zip(inputs, samples, strict=True):
            sample.pred_instances = InstanceData(**vars(predict_image(image.numpy(), sample)))
            sample.set_metainfo({"prior": self.prior})
        return samples
