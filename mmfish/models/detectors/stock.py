"""Wraps the one-stage detectors of MMDetection and MMRotate for mmfish's datasets and metric."""

from collections.abc import Sequence
from importlib import import_module
from importlib.resources import files
from typing import Any

import mmengine
import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from mmfish.compat.rotate import import_mmrotate
from mmfish.geometry.conventions import from_mmrotate, from_upright, to_mmrotate
from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.points import compute_bounds
from mmfish.models.detectors.base import BoxDetector
from mmfish.models.network import ConfigType
from mmfish.registry import MODELS


@MODELS.register_module()
class StockDetector(BoxDetector):
    """A baseline detector on unnormalized RGB from 0 to 255. It cannot be exported.

    Args:
        config: Such as "mmdet::yolox/yolox_s_8xb8-300e_coco.py", or "mmrotate::...".
        changes: Merged into that config's `model`. A dict with a `type` replaces the original.
        test_cfg: Fields of `BoxSettings`.
    """

    def __init__(
        self, config: str, changes: ConfigType | None = None, test_cfg: ConfigType | None = None
    ) -> None:
        super().__init__(test_cfg)
        package, _, name = config.partition("::")
        self.rotated = package == "mmrotate"
        if self.rotated:
            import_mmrotate()
        import_module("mmdet.models")
        # MMEngine's `get_config` would run pip where the package has another name.
        stock = mmengine.Config.fromfile(str(files(package) / ".mim" / "configs" / name))
        self.model_config = _merge_configs(
            stock.model, {**(changes or {}), "data_preprocessor": None}
        )
        self.model_config["_scope_"] = package
        self._build_detector(num_classes=1)

    def _build_detector(self, num_classes: int) -> None:
        self.model_config["bbox_head"]["num_classes"] = num_classes
        self.detector = MODELS.build(mmengine.ConfigDict(self.model_config))

    def adapt(self, prior: Any) -> None:
        """Set `prior` without converting to channels-last, since these heads call `view`."""
        device, self._prior = next(self.parameters()).device, prior
        if len(prior.categories) != self.detector.bbox_head.num_classes:
            self._build_detector(len(prior.categories))
        self.to(device)

    def forward_raw(self, images: Tensor) -> Any:
        return self.detector(_to_channels_first(images))

    def loss(self, images: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        detection_samples = _build_data_samples(images)
        for source, sample in zip(samples, detection_samples, strict=True):
            instances = source.gt_instances.to_tensor()
            boxes, labels = instances.boxes, instances.categories
            # These heads have no positive without a class, so unknown species are ignored.
            ignored = instances.ignored | (labels < 0)
            fish = InstanceData(bboxes=self._convert_boxes(boxes), labels=labels)
            sample.gt_instances = fish[~ignored].to(images.device)
            sample.ignored_instances = fish[ignored].to(images.device)
        features = self.detector.extract_feat(_to_channels_first(images))
        # Half precision has no determinant, which the Gaussian losses take.
        with torch.autocast(images.device.type, enabled=False):
            return self.detector.bbox_head.loss(
                [maps.float() for maps in features], detection_samples
            )

    def _convert_boxes(self, boxes: Tensor) -> Any:
        if self.rotated:
            return import_module("mmrotate.structures").RotatedBoxes(boxes)
        return boxes.new_tensor(compute_bounds(rotated_to_corners(from_mmrotate(boxes.numpy()))))

    @torch.no_grad()
    def run_inference(self, images: np.ndarray) -> list[np.ndarray]:
        pixels = torch.from_numpy(images).to(next(self.parameters()).device)
        [sample] = self.detector.predict(
            _to_channels_first(pixels), _build_data_samples(pixels), rescale=False
        )
        predictions = sample.pred_instances.cpu()
        boxes = getattr(predictions.bboxes, "tensor", predictions.bboxes).float().numpy()
        is_finite = np.isfinite(boxes).all(axis=1)  # sizes overflow early in training
        boxes = boxes[is_finite].astype(float)
        boxes = boxes if self.rotated else to_mmrotate(from_upright(boxes))
        species = np.eye(len(self.prior.categories))[predictions.labels.numpy()[is_finite]]
        return [predictions.scores.float().numpy()[is_finite], boxes, species]


def _merge_configs(base: Any, overrides: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(overrides, dict) or "type" in overrides:
        return overrides
    return {
        **base,
        **{key: _merge_configs(base.get(key), value) for key, value in overrides.items()},
    }


def _to_channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).contiguous().float()


def _build_data_samples(images: Tensor) -> list[Any]:
    from mmdet.structures import DetDataSample

    shapes = dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), images.shape[1:3])
    return [DetDataSample(metainfo={**shapes, "border": (0, 0, 0, 0)}) for _ in images]
