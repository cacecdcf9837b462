"""Transforms for box detectors, with MMDetection's keys and MMRotate's box convention."""

from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.structures import BaseDataElement, InstanceData

from mmfish.compat.rotate import import_mmrotate
from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.datasets.transforms.crops import RandomFishCrop
from mmfish.geometry.conventions import to_mmrotate
from mmfish.geometry.points import to_complex, to_xy
from mmfish.inference.enhancement import enhance_image
from mmfish.registry import TRANSFORMS
from mmfish.shape import SimilarityTransform


@TRANSFORMS.register_module()
class RandomBoxCrop(RandomFishCrop):
    """`RandomFishCrop` for `FishBoxDataset`. A box whose center is outside is ignored."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        results = super().__call__(results)
        return {"img": results["img"], "img_shape": results["img"].shape[:2], **results["crop"]}

    def _build_targets(
        self,
        example: TrainingFrame,
        prior: Any,
        transform: SimilarityTransform,
        size: tuple[int, int],
    ) -> dict[str, Any]:
        corners = transform.to_body(to_complex(example.imputed_keypoints), np.arange(4))
        centers, half_size = to_xy(corners.mean(axis=1)), np.divide(size, 2)
        along, across = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
        sides = np.abs(along), np.abs(across), np.degrees(np.angle(along))
        distances_outside = (np.abs(centers) - half_size).max(axis=1)
        rows = distances_outside < np.abs(along + across) / 2
        boxes = to_mmrotate(np.column_stack([centers + half_size, *sides])[rows])
        return {
            "gt_bboxes": boxes.astype(np.float32),
            "gt_bboxes_labels": example.fish.categories[rows].astype(np.int64),
            "gt_ignore_flags": (example.fish.crowd | (distances_outside >= 0))[rows],
        }


@TRANSFORMS.register_module()
class DetectionAugmentation:
    """The augmentations of the rotated-box paper, by MMDetection's transforms.

    They are built at the first call, since the crop size depends on the labels.

    Args:
        hsv: Whether to jitter hue, saturation and value.
        mosaic: Whether to tile four crops and crop the result.
        mixup: Whether to blend two crops.
        flips: Whether to flip horizontally and vertically.
        scale: Whether to scale by 0.5 to 1.5.
    """

    def __init__(
        self,
        hsv: bool = False,
        mosaic: bool = False,
        mixup: bool = False,
        flips: bool = False,
        scale: bool = False,
    ) -> None:
        import_mmrotate()
        self.hsv, self.mosaic, self.mixup, self.flips, self.scale = hsv, mosaic, mixup, flips, scale
        self._pipeline: Compose | None = None

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        from mmrotate.structures import RotatedBoxes

        self._pipeline = self._pipeline or self._build_pipeline(results["img_shape"][::-1])
        results = self._pipeline({**results, "gt_bboxes": RotatedBoxes(results["gt_bboxes"])})
        boxes = results["gt_bboxes"].regularize_boxes("le90").numpy()
        return {**results, "img": np.ascontiguousarray(results["img"]), "gt_bboxes": boxes}

    def _build_pipeline(self, size: tuple[int, int]) -> Compose:
        from mmdet.datasets import transforms as mmdet_transforms

        no_clipping = {"bbox_clip_border": False}  # a rotated box cannot be clipped
        zoom = {"max_rotate_degree": 0, "max_translate_ratio": 0, "max_shear_degree": 0}
        # Mixup blends with equal weights, so half of the crops are left unblended.
        blend = {"prob": 0.5, "ratio_range": (1, 1), "flip_ratio": 1}
        steps = [
            (
                self.scale,
                mmdet_transforms.RandomAffine(
                    scaling_ratio_range=(0.5, 1.5), **zoom, **no_clipping
                ),
            ),
            (self.mosaic, mmdet_transforms.CachedMosaic(size, **no_clipping)),
            (
                self.mosaic,
                mmdet_transforms.RandomCrop(size, allow_negative_crop=True, **no_clipping),
            ),
            (self.mixup, mmdet_transforms.CachedMixUp(size, **blend, **no_clipping)),
            (
                self.hsv,
                mmdet_transforms.YOLOXHSVRandomAug(
                    hue_delta=3, saturation_delta=70, value_delta=50
                ),
            ),
            (self.flips, mmdet_transforms.RandomFlip(0.75, ["horizontal", "vertical", "diagonal"])),
        ]
        return Compose([step for enabled, step in steps if enabled])


@TRANSFORMS.register_module()
class CleanUpImage:
    """Applies `enhance_image` to "img". For mmfish's detectors, set `prior.clean_up` instead."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        return {**results, "img": enhance_image(results["img"])}


@TRANSFORMS.register_module()
class PackBoxInputs:
    """Packs an (H, W, 3) image and `gt_instances` with `boxes`, `categories` and `ignored`."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        keys = {
            "boxes": "gt_bboxes",
            "categories": "gt_bboxes_labels",
            "ignored": "gt_ignore_flags",
        }
        instances = InstanceData(**{name: results[key] for name, key in keys.items()})
        sample = BaseDataElement(gt_instances=instances)
        return {"inputs": torch.from_numpy(results["img"]), "data_samples": sample}
