"""The second stage of a top-down model, which is exported as one graph."""

from collections.abc import Sequence

import torch
from mmengine.model import BaseModule, ModuleList
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, cross_entropy

from mmfish.inference.species import UNKNOWN_CATEGORY
from mmfish.metrics.similarity import DEFAULT_OKS_SIGMA, compute_oks, compute_oks_variance
from mmfish.models.network import ConfigType
from mmfish.models.pose_estimators.cascade import CascadeStage
from mmfish.models.pose_estimators.keypoint_network import KeypointNetwork
from mmfish.models.task_modules.crop_targets import CropTargets
from mmfish.shape.keypoint_stats import KeypointDatasetStats

CLASSIFIER_CHANNELS = 128  # of the hidden layer; chosen empirically
CASCADE_SCALE_FACTOR = 2  # the resolution of a cascade's crops, relative to each stage's input


class CropNetwork(BaseModule):
    """A keypoint network, an optional cascade, and a classifier of score, visibility and species.

    The attribute names `locator` and `judge` (the classifier) are state dict keys.
    """

    def __init__(self, locator: ConfigType, stages: int, sigma: float) -> None:
        super().__init__()
        self.locator = KeypointNetwork(**locator)
        cascade_stages = [
            CascadeStage(KeypointNetwork(**locator), sigma) for _ in range(stages - 1)
        ]
        self.cascade, self.scale_factor = (
            ModuleList(cascade_stages),
            CASCADE_SCALE_FACTOR if cascade_stages else 1,
        )

    def adapt(self, prior: KeypointDatasetStats) -> None:
        assert prior.crops
        size = prior.crops.size[0] // self.scale_factor, prior.crops.size[1] // self.scale_factor
        for stage in (self.locator, *self.cascade):
            stage.build_head(len(prior.skeleton), size)
        self.output_sizes = [1, len(prior.skeleton), len(prior.categories)]
        self.judge = nn.Sequential(
            nn.LayerNorm(2 * self.locator.channels),
            nn.Linear(2 * self.locator.channels, CLASSIFIER_CHANNELS),
            nn.SiLU(),
            nn.Linear(CLASSIFIER_CHANNELS, sum(self.output_sizes)),
        )
        self.oks_variance = compute_oks_variance(prior.area_share, DEFAULT_OKS_SIGMA)
        # A single-fish crop always contains a fish, however inaccurate the keypoints.
        self.min_quality = 0.6 if prior.takes_crops else 0.0

    def _forward_classifier(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor], list[Tensor]]:
        crops = pixels.permute(0, 3, 1, 2).float()
        features = self.locator.extract_features(
            avg_pool2d(crops, self.scale_factor) if self.cascade else crops
        )
        # Detached, so that the classifier does not affect the training of an MMPose baseline.
        maps = features[-1].detach() if self.locator.from_mmpose else features[-1]
        cells = maps.flatten(2) if maps.dim() == 4 else maps[..., None]
        logits = self.judge(torch.cat([cells.mean(dim=2), cells.amax(dim=2)], dim=1).float())
        return crops, features, logits.float().split(self.output_sizes, dim=1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the fields of `Candidates` for (N, H, W, 3) uint8 RGB `pixels`."""
        crops, features, (score, visibility, species) = self._forward_classifier(pixels)
        points = self.locator.head(features)
        for stage in self.cascade:
            points = stage(crops, points)
        return score[:, 0].sigmoid(), points, visibility.sigmoid(), species.softmax(dim=1)

    def loss(self, pixels: Tensor, targets: CropTargets) -> dict[str, Tensor]:
        crops, features, (score, visibility, species) = self._forward_classifier(pixels)
        losses, predictions = self.locator.head.loss(features, targets.points, targets.labeled)
        if self.cascade:
            with torch.no_grad():
                errors, has_error = self.locator.head(features) - targets.points, targets.labeled
        for number, stage in enumerate(self.cascade, 2):
            stage_losses, errors, has_error = stage.loss(
                crops, targets.points, targets.labeled, errors, has_error
            )
            losses |= {f"stage{number}_{name}": value for name, value in stage_losses.items()}

        has_fish = targets.labeled.any(dim=1)
        errors = (
            ((predictions - targets.points.detach()) * targets.extents[:, None]).square().sum(dim=2)
        )
        similarity = compute_oks(errors, self.oks_variance, targets.labeled)
        quality = has_fish * (self.min_quality + (1 - self.min_quality) * similarity)
        score_losses = binary_cross_entropy_with_logits(score[:, 0], quality, reduction="none")
        labels = binary_cross_entropy_with_logits(
            visibility, targets.visible.float(), reduction="none"
        )
        labels = labels.mean(dim=1) + cross_entropy(
            species, targets.categories, reduction="none", ignore_index=UNKNOWN_CATEGORY
        )
        losses["loss_score"] = (score_losses * ~targets.ignored).mean()
        losses["loss_labels"] = 0.5 * (labels * has_fish).mean()
        return losses
