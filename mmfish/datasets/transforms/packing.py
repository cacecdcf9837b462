"""The last step of a pipeline."""

from typing import Any

import torch
from mmengine.structures import BaseDataElement, InstanceData

from mmfish.registry import TRANSFORMS


@TRANSFORMS.register_module()
class PackFishInputs:
    """Packs an (H, W, 3) uint8 RGB tensor as "inputs" and an MMEngine data sample.

    A validation sample has the fields of `Fish` as `gt_instances`. A training sample has
    `gt_instances` and `ignored_mask` for the crop, and `patches` and `patch_instances` for a second
    stage. These hold NumPy arrays, since each tensor from a loader worker costs a file descriptor.
    """

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        inputs = torch.from_numpy(results["img"]) if "img" in results else torch.empty(0)
        if "example" in results:
            return {"inputs": inputs, "data_samples": _pack_training_sample(results)}
        frame = results["frame"]
        sample = BaseDataElement(metainfo={"img_id": frame.id, "img_path": str(frame.path)})
        sample.gt_instances = InstanceData(**vars(frame.fish))
        return {"inputs": inputs, "data_samples": sample}


def _pack_training_sample(results: dict[str, Any]) -> BaseDataElement:
    sample = BaseDataElement()
    if "crop" in results:
        sample.gt_instances = _pack_instances(results["crop"]["fish"])
        sample.ignored_mask = results["crop"]["ignored"][0]
    if "patches" in results:
        fields = dict(results["patches"])
        if "fish" in fields:
            sample.patch_instances = _pack_instances(fields.pop("fish"))
        sample.patches = _pack_instances(fields)
    return sample


def _pack_instances(fields: dict[str, Any]) -> InstanceData:
    """Return `InstanceData(**fields)` without its length checks, a quarter of the loading time."""
    instances = InstanceData()
    for name, values in fields.items():
        instances.set_field(values, name)
    return instances
