"""The base class of heads that score anchors and regress keypoints from a feature vector."""

from typing import Any, NamedTuple

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from mmfish.codecs import Anchors
from mmfish.inference.species import UNKNOWN_CATEGORY
from mmfish.metrics.similarity import DEFAULT_OKS_SIGMA, compute_oks, compute_oks_variance
from mmfish.models.network import ConfigType
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import KEYPOINT_CODECS, MODELS, TASK_UTILS
from mmfish.shape.keypoint_stats import KeypointDatasetStats


class Regression(NamedTuple):
    anchors: Anchors
    codes: Tensor  # (P, D)
    keypoints: Tensor  # (P, K, 2)
    visibility: Tensor  # (P, K) logits
    species: Tensor  # (P, C) logits

    def to_candidates(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Return the fields of `mmfish.inference.candidates.Candidates`, in order."""
        return logits.sigmoid(), self.keypoints, self.visibility.sigmoid(), self.species.softmax(1)


class BaseAnchorKeypointHead(BaseModule):
    """Its layers are built by `adapt`, since their sizes depend on the labels.

    Args:
        in_channels: The size of a feature vector.
        generator: Generates the anchors.
        codec: Converts between keypoints and codes.
        loss_score: The loss on the scores of all anchors.
        loss_code: An optional loss on the (P, D) codes of the positives.
        loss_shape: An optional loss on their shape coefficients.
        loss_points: An optional loss on their (P, K, 2) decoded keypoints.
        oks_sigma: The sigma of the OKS that is the target of a quality score.
        label_weight: The weight of the visibility and species losses.
    """

    def __init__(
        self,
        in_channels: int,
        generator: ConfigType,
        codec: ConfigType,
        loss_score: ConfigType,
        loss_code: ConfigType | None = None,
        loss_shape: ConfigType | None = None,
        loss_points: ConfigType | None = None,
        oks_sigma: float = DEFAULT_OKS_SIGMA,
        label_weight: float = 0.2,
    ) -> None:
        super().__init__()
        self.in_channels, self.oks_sigma, self.label_weight = in_channels, oks_sigma, label_weight
        self.generator = TASK_UTILS.build(generator)
        self.codec = KEYPOINT_CODECS.build(codec)
        self.loss_score = MODELS.build(loss_score)
        self.loss_code = loss_code and MODELS.build(loss_code)
        self.loss_shape = loss_shape and MODELS.build(loss_shape)
        self.loss_points: Any = loss_points and MODELS.build(loss_points)

    def build_layers(self, prior: KeypointDatasetStats, size: float, initial_score: float) -> None:
        self.generator.adapt(size, len(prior.shape.reflections))
        self.codec.adapt(prior.shape, size)
        self.area_share = prior.area_share
        self.output_sizes = [self.codec.code_size, len(prior.skeleton), len(prior.categories)]
        self.score = nn.Linear(self.in_channels, self.generator.num_templates)
        self.regress = nn.Linear(
            self.in_channels, self.generator.num_templates * sum(self.output_sizes)
        )
        nn.init.normal_(self.score.weight, std=0.01)
        nn.init.constant_(self.score.bias, float(torch.tensor(initial_score).logit()))
        nn.init.zeros_(self.regress.weight)
        nn.init.zeros_(self.regress.bias)

    def regress_anchors(self, features: Tensor, centers: Tensor, templates: Tensor) -> Regression:
        """Decode P anchors from (P, C) features, (P, 2) centers and (P,) templates."""
        template_count = self.generator.num_templates
        rows = torch.arange(features.shape[0], device=features.device) * template_count + templates
        outputs = self.regress(features).reshape(-1, sum(self.output_sizes))[rows]
        codes, visibility, species = outputs.split(self.output_sizes, dim=1)
        anchors = self.generator.build_anchors(centers, templates)
        return Regression(anchors, codes, self.codec.decode(codes, anchors), visibility, species)

    def compute_target_oks(self, keypoints: Tensor, targets: KeypointTargets) -> Tensor:
        """Return the (P,) OKS between (P, K, 2) `keypoints` and their targets."""
        variance = compute_oks_variance(self.area_share, self.oks_sigma)
        squared_errors = (keypoints - targets.keypoints).detach().square().sum(dim=-1)
        return compute_oks(
            squared_errors, variance * targets.sizes[:, None].square(), targets.labeled
        )

    def compute_positive_losses(
        self, predictions: Regression, targets: KeypointTargets
    ) -> dict[str, Tensor]:
        visibility_loss = binary_cross_entropy_with_logits(
            predictions.visibility, targets.visible.float(), reduction="none"
        )
        species = cross_entropy(
            predictions.species, targets.categories, reduction="none", ignore_index=UNKNOWN_CATEGORY
        )
        labels = (visibility_loss.mean(dim=1) + species).sum() / max(len(species), 1)
        losses = {"loss_labels": self.label_weight * labels}
        if self.loss_code:
            target_codes = self.codec.encode(targets.keypoints, predictions.anchors)
            losses["loss_code"] = self.loss_code(predictions.codes, target_codes)
        if self.loss_shape:
            coefficients = self.codec.get_coefficients(predictions.codes)
            losses["loss_shape"] = self.loss_shape(coefficients, self.codec.deviations)
        if self.loss_points:
            losses["loss_points"] = self.loss_points(
                predictions.keypoints, targets.keypoints, targets.labeled, targets.sizes
            )
        return losses
