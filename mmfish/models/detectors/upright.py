"""A two-stage detector of upright boxes: dense proposals, then a network on each one's crop."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d
from torchvision.ops import roi_align

from mmfish.inference.upright_box_predictor import UprightBoxPredictor, UprightBoxSettings
from mmfish.models.batch import copy_to_device
from mmfish.models.detectors.base import BoxDetector
from mmfish.models.heads.upright_box_heads import (
    UprightBoxTargets,
    compute_overlaps,
    is_in_ignored_region,
    join_boxes,
    split_boxes,
)
from mmfish.models.network import ConfigType, NeckConfig, Network, run_inference
from mmfish.registry import MODELS
from mmfish.shape.box_stats import TRAINING_DETAIL

MIN_SAMPLING_WEIGHT = 1e-8  # of a cell, so that any batch has enough proposals to draw from
FALSE_POSITIVE_IOU = 0.5  # as in AP50


@MODELS.register_module()
class UprightBoxDetector(BoxDetector):
    """Trains both stages at once, the second on the first's false positives and on the labels.

    Training images have `TRAINING_DETAIL` times the first stage's resolution, which the second
    stage's crops use.

    Args:
        backbone, neck, head: The first stage.
        refiner: The `backbone` and `head` of the second stage.
        positives_per_image: The mean number of second-stage crops around labeled fish.
        negatives_per_image: The same around false positives, which are drawn by score.
        jitter: The standard deviation of a positive's offset, over the sides of its box.
        test_cfg: Fields of `UprightBoxSettings`.
    """

    settings_type = UprightBoxSettings

    def __init__(
        self,
        backbone: ConfigType,
        neck: NeckConfig,
        head: ConfigType,
        refiner: ConfigType,
        positives_per_image: float = 2.0,
        negatives_per_image: float = 1.5,
        jitter: float = 0.09,
        test_cfg: ConfigType | None = None,
    ) -> None:
        super().__init__(test_cfg)
        self.detector = Network(backbone, head, neck)
        self.refiner = Network(**refiner)
        self.positives_per_image = positives_per_image
        self.negatives_per_image = negatives_per_image
        self.jitter = jitter

    def build_layers(self) -> None:
        self.refiner.head.set_species_count(len(self.prior.categories))

    def build_predictor(self) -> UprightBoxPredictor:
        graphs = partial(run_inference, self.detector), partial(run_inference, self.refiner)
        return UprightBoxPredictor(self.prior, self.settings, *graphs)

    def loss(self, images: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        host_targets = UprightBoxTargets.from_samples(samples)
        targets = UprightBoxTargets(*(copy_to_device(part, images.device) for part in host_targets))
        targets = targets._replace(boxes=targets.boxes / TRAINING_DETAIL)
        pixels = self.detector.preprocess_images(images)
        resized = interpolate(pixels, scale_factor=1 / TRAINING_DETAIL, mode="bilinear")
        features = self.detector.neck(self.detector.backbone(resized))
        # Half precision cannot hold pixel coordinates.
        with torch.autocast(images.device.type, enabled=False):
            logits, boxes, cells = self.detector.head.decode_cells(features)
            losses = self.detector.head.loss(logits, boxes, cells, targets)
            scores = logits.detach().sigmoid().unflatten(1, features[0].shape[2:])
            image_indices, proposals = self._sample_proposals(
                scores, boxes.detach(), targets, host_targets.is_fish
            )
            crops = self._extract_crops(pixels, image_indices, proposals)
        features = self.refiner.backbone(crops)
        with torch.autocast(images.device.type, enabled=False):
            crop_targets = UprightBoxTargets(*(field[image_indices] for field in targets))
            return losses | self.refiner.head.loss(features, proposals, crop_targets)

    def _sample_proposals(
        self, scores: Tensor, boxes: Tensor, targets: UprightBoxTargets, host_is_fish: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (N,) image indices and (N, 4) boxes, for (B, H, W) scores and (B, P, 4) boxes."""
        positive_count = round(self.positives_per_image * len(scores))
        total_count = max(positive_count + round(self.negatives_per_image * len(scores)), 2)
        fish_images, fish_rows = host_is_fish.nonzero(as_tuple=True)
        if len(fish_rows):
            # An image with a school gives no more crops than the square root of its count.
            weights = host_is_fish.sum(1)[fish_images] ** -0.5
            chosen = weights.multinomial(positive_count, len(weights) < positive_count)
            fish_images, fish_rows = fish_images[chosen], fish_rows[chosen]
        fish_images, fish_rows = copy_to_device(torch.stack([fish_images, fish_rows]), boxes.device)
        centers, sides = split_boxes(targets.boxes[fish_images, fish_rows])
        noise = self.jitter * torch.randn(2, *sides.shape, device=sides.device)
        positives = join_boxes(centers + noise[0] * sides, sides * (2 * noise[1]).exp())

        ious = compute_overlaps(boxes[:, :, None], targets.boxes[:, None])[0]
        is_false = (ious * targets.is_fish[:, None]).amax(-1) < FALSE_POSITIVE_IOU
        is_false &= ~is_in_ignored_region(split_boxes(boxes)[0], targets.boxes, targets.is_ignored)
        is_peak = (scores == max_pool2d(scores, 3, 1, 1)).flatten(1)
        weights = (scores.flatten(1).square() * (is_peak & is_false)).flatten().nan_to_num()
        chosen = (weights + MIN_SAMPLING_WEIGHT).multinomial(total_count - len(positives))
        return (
            torch.cat([fish_images, chosen // boxes.shape[1]]),
            torch.cat([positives, boxes.flatten(0, 1)[chosen]]),
        )

    def _extract_crops(self, pixels: Tensor, image_indices: Tensor, proposals: Tensor) -> Tensor:
        centers, sides = split_boxes(proposals)
        windows = join_boxes(centers, sides * self.settings.crop_context)
        regions = torch.cat([image_indices[:, None], windows], 1)
        crops = roi_align(pixels, regions, self.settings.crop_size, TRAINING_DETAIL, 1, True)
        return crops.contiguous(memory_format=torch.channels_last)

    def describe_export(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """See `mmfish.engine.export.export_model_parts`."""
        stride, crop_size = self.settings.stride, self.settings.crop_size
        image = torch.zeros(1, 3 * stride, 4 * stride, 3, dtype=torch.uint8)
        crops = torch.zeros(3, crop_size, crop_size, 3, dtype=torch.uint8)
        graphs = {
            "detector": (self.detector, image, {1: "height", 2: "width"}),
            "refiner": (self.refiner, crops, {0: "crops"}),
        }
        settings = {"prior": self.prior.to_dict(), "predictor": vars(self.settings)}
        return "upright_boxes", settings, graphs
