"""Conversion of a batch of data samples to tensors, with one copy to the device per field."""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor

HOST = torch.device("cpu")


def copy_to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy host `values` to `device`. From pinned memory, the host does not wait for a GPU."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def stack_images(images: Tensor | Sequence[Tensor]) -> Tensor:
    """Return (B, H, W, 3) images, whether or not the loader's `collate_fn` has stacked them."""
    return images if isinstance(images, Tensor) else torch.stack(list(images))


def concatenate_field(instances: Sequence[InstanceData], name: str, device: torch.device) -> Tensor:
    """Concatenate the array `name` of each sample's `instances` along the first axis."""
    return copy_to_device(np.concatenate([getattr(item, name) for item in instances]), device)
