"""The keypoint targets of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmfish.models.batch import HOST, concatenate_field, copy_to_device


class KeypointTargets(NamedTuple):
    """G ground truth fish, in the coordinates of the network input."""

    images: Tensor  # (G,) the fish's image in the batch
    keypoints: Tensor  # (G, K, 2), with unlabeled keypoints imputed
    labeled: Tensor  # (G, K) bool
    visible: Tensor  # (G, K) bool
    centers: Tensor  # (G, 2), clipped to the image
    angles: Tensor  # (G,) radians
    sizes: Tensor  # (G,)
    mirrored: Tensor  # (G,) bool
    categories: Tensor  # (G,)
    pixel_steps: Tensor  # (G, 2, 2) the source image's unit x and y vectors in the input

    @classmethod
    def from_instances(
        cls, instances: Sequence[InstanceData], images_per_sample: int
    ) -> KeypointTargets:
        """Concatenate the samples' instances on the host, with `images` indexing the batch."""
        fields = {name: concatenate_field(instances, name, HOST) for name in cls._fields[1:]}
        images = [item.images + images_per_sample * index for index, item in enumerate(instances)]
        return cls(torch.from_numpy(np.concatenate(images)), **fields)

    def to(self, device: torch.device) -> KeypointTargets:
        return KeypointTargets(*(copy_to_device(field, device) for field in self))

    def select(self, indices: Tensor) -> KeypointTargets:
        return KeypointTargets(*(field[indices] for field in self))
