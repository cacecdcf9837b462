"""A head for MMPose's top-down estimator that regresses keypoints through a PCA codec."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mmfish.codecs import Anchors
from mmfish.errors import MmfishError
from mmfish.geometry.points import compute_spans
from mmfish.models.adaptive import AdaptiveModule
from mmfish.models.network import ConfigType
from mmfish.models.task_modules import AnchorFishGenerator
from mmfish.registry import KEYPOINT_CODECS, MODELS
from mmfish.shape.keypoint_stats import KeypointDatasetStats


@MODELS.register_module()
class PCARegressionHead(AdaptiveModule):
    """Classifies a crop's anchor fish (heading and reflection) and regresses that anchor's code.

    It needs `FishTrainLoop`, which fits the shape model, and `pack_transformed=True` in
    `PackPoseInputs`.

    Args:
        in_channels: The size of the last feature map, flattened.
        input_size: The width and height of a crop.
        codec: A `PCAKeypointCodec`.
        loss_code: The loss between (N, D) codes and their targets.
        loss_shape: The loss on the shape coefficients, such as `ShapeVariationLoss`.
        num_headings: The number of anchor headings.
        channels: The size of the hidden layer.
    """

    prior_type = KeypointDatasetStats

    center: Tensor

    def __init__(
        self,
        in_channels: int,
        input_size: tuple[int, int],
        codec: ConfigType,
        loss_code: ConfigType,
        loss_shape: ConfigType | None = None,
        num_headings: int = 8,
        channels: int = 128,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.embed = nn.Sequential(
            nn.Linear(in_channels, channels, bias=False), nn.LayerNorm(channels), nn.SiLU()
        )
        self.register_buffer("center", torch.tensor(input_size) / 2, persistent=False)
        self.generator = AnchorFishGenerator((), num_headings)
        self.codec = KEYPOINT_CODECS.build(codec)
        self.loss_code = MODELS.build(loss_code)
        self.loss_shape = loss_shape and MODELS.build(loss_shape)

    def build_layers(self) -> None:
        size = self.prior.size * self.prior.scale
        self.generator.adapt(size, len(self.prior.shape.reflections))
        self.codec.adapt(self.prior.shape, size)
        template_count = self.generator.num_templates
        self.score = nn.Linear(self.channels, template_count)
        self.regress = nn.Linear(self.channels, template_count * self.codec.code_size)
        for parameter in self.regress.parameters():
            nn.init.zeros_(parameter)

    def _build_anchors(self) -> Anchors:
        """Return the A anchors, each with the mean of its keypoints at the crop's center."""
        templates = torch.arange(self.generator.num_templates, device=self.center.device)
        anchors = self.generator.build_anchors(self.center.new_zeros(len(templates), 2), templates)
        means = self.codec.compute_anchor_keypoints(anchors).mean(dim=1)
        return anchors._replace(centers=self.center - means)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the (N, A) logits and (N, A, D) codes of the anchors."""
        vectors = self.embed(features[-1].flatten(1))
        codes = self.regress(vectors).unflatten(1, (-1, self.codec.code_size))
        return self.score(vectors).float(), codes.float()

    def loss(
        self, features: Sequence[Tensor], samples: Sequence[Any], train_cfg: Any = None
    ) -> dict[str, Tensor]:
        """Compute the losses on N `PoseDataSample`s. Unlabeled keypoints are imputed."""
        instances = InstanceData.cat([sample.gt_instances for sample in samples])
        if "transformed_keypoints" not in instances:
            raise MmfishError("PCARegressionHead needs pack_transformed=True in PackPoseInputs.")
        is_labeled = np.atleast_3d(instances.keypoints_visible)[..., :1] > 0
        labels = np.where(is_labeled, instances.transformed_keypoints, np.nan).astype(float)
        rows = np.flatnonzero(compute_spans(labels) > 0)
        logits, codes = (output[rows] for output in self(features))
        keypoints = codes.new_tensor(self.prior.shape.impute_keypoints(labels[rows]))
        # Half precision cannot represent pixel coordinates.
        with torch.autocast(codes.device.type, enabled=False):
            anchors = self._build_anchors()
            offsets = keypoints[:, None] - self.codec.compute_anchor_keypoints(anchors)
            templates = offsets.square().sum(dim=(2, 3)).argmin(dim=1)
            codes = codes[torch.arange(len(rows)), templates]
            targets = self.codec.encode(keypoints, anchors.select(templates))
        losses = {
            "loss_anchor": cross_entropy(logits, templates, reduction="sum") / max(len(rows), 1),
            "loss_code": self.loss_code(codes, targets),
        }
        if self.loss_shape:
            coefficients = self.codec.get_coefficients(codes)
            losses["loss_shape"] = self.loss_shape(coefficients, self.codec.deviations)
        return losses

    @torch.no_grad()
    def predict(
        self, features: Sequence[Tensor], samples: Sequence[Any], test_cfg: Any = None
    ) -> list[InstanceData]:
        """Return each crop's (1, K, 2) `keypoints` in its pixels, and (1, K) `keypoint_scores`."""
        if test_cfg and test_cfg.get("flip_test"):
            raise MmfishError("PCARegressionHead needs flip_test=False in the model's test_cfg.")
        logits, codes = self(features)
        scores, templates = logits.softmax(dim=1).max(dim=1)
        codes = codes[torch.arange(len(codes)), templates]
        with torch.autocast(codes.device.type, enabled=False):
            keypoints = self.codec.decode(codes, self._build_anchors().select(templates))
        return [
            InstanceData(keypoints=points[None], keypoint_scores=np.full((1, len(points)), score))
            for points, score in zip(keypoints.cpu().numpy(), scores.tolist(), strict=True)
        ]
