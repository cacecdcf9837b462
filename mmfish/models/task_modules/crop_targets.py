"""The training targets of a batch of crops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmfish.models.batch import concatenate_field


class CropTargets(NamedTuple):
    """One row per crop, in `AffineCrops` coordinates. An empty crop has no labeled keypoint."""

    points: Tensor  # (N, K, 2)
    labeled: Tensor  # (N, K) bool
    visible: Tensor  # (N, K) bool
    categories: Tensor  # (N,)
    extents: Tensor  # (N, 2) the crop's width and height over its fish's size
    pixel_steps: Tensor  # (N, 2, 2) the source image's unit x and y vectors in the crop
    ignored: Tensor  # (N,) true if the crop is in an ignored region

    @classmethod
    def from_instances(cls, crops: Sequence[InstanceData], device: torch.device) -> CropTargets:
        return cls(*(concatenate_field(crops, name, device) for name in cls._fields))
