"""The head of the refinement stage, which corrects the keypoints and score of one aligned fish."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmfish.models.heads.base_anchor_head import BaseAnchorKeypointHead, Regression
from mmfish.models.layers import build_conv_block
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import MODELS
from mmfish.shape.keypoint_stats import KeypointDatasetStats


@MODELS.register_module()
class SecondLookHead(BaseAnchorKeypointHead):
    """Has an anchor at the patch center for each of two headings and each reflection.

    Keypoints are in the body frame of the proposal. The layers are fully connected, since an
    aligned patch is not translation invariant.

    Args:
        feature_channels: The channels of each input feature map.
        strides: The stride of each input feature map.
        patch_size: The width and height of a patch, in pixels.
        cell_channels: The channels to which each feature map is reduced before it is flattened.
        channels: The size of the embedding.
        head_options: See `BaseAnchorKeypointHead`.
    """

    def __init__(
        self,
        feature_channels: Sequence[int],
        strides: Sequence[int],
        patch_size: tuple[int, int],
        cell_channels: Sequence[int],
        channels: int,
        **head_options: Any,
    ) -> None:
        generator = {"type": "mmfish.AnchorFishGenerator", "strides": (), "num_headings": 2}
        super().__init__(in_channels=channels, generator=generator, **head_options)
        self.patch_size = tuple(patch_size)
        levels = list(zip(feature_channels, cell_channels, strides, strict=True))
        self.reduce = nn.ModuleList(
            build_conv_block(in_count, out_count, 1) for in_count, out_count, _ in levels
        )
        pixels = patch_size[0] * patch_size[1]
        flat = sum(out_count * pixels // stride**2 for _, out_count, stride in levels)
        self.embed = nn.Sequential(
            nn.Linear(flat, channels, bias=False), nn.BatchNorm1d(channels), nn.SiLU()
        )

    def adapt(self, prior: KeypointDatasetStats) -> None:
        self.build_layers(prior, 1.0, initial_score=0.2)

    def _compute_embeddings(self, features: Sequence[Tensor]) -> Tensor:
        levels = zip(self.reduce, features, strict=True)
        flat = [reduce(maps.float()).permute(0, 2, 3, 1).flatten(1) for reduce, maps in levels]
        return self.embed(torch.cat(flat, dim=1))

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the fields of `Candidates` for the best anchor of each patch."""
        vectors = self._compute_embeddings(features)
        logits, templates = self.score(vectors).max(dim=1)
        predictions = self.regress_anchors(vectors, vectors[:, :2] * 0, templates)
        keypoints = self.correct_keypoints(features, predictions, slice(None))
        return predictions._replace(keypoints=keypoints).to_candidates(logits)

    def correct_keypoints(
        self, features: Sequence[Tensor], predictions: Regression, rows: Tensor | slice
    ) -> Tensor:
        """Return the final (P, K, 2) keypoints of the patches at `rows`; for a subclass."""
        return predictions.keypoints

    def compute_keypoint_losses(
        self, predictions: Regression, keypoints: Tensor, targets: KeypointTargets
    ) -> dict[str, Tensor]:
        """Return the losses of the positives. `keypoints` are from `correct_keypoints`."""
        return self.compute_positive_losses(predictions, targets)

    def loss(
        self, features: Sequence[Tensor], ground_truth: KeypointTargets, ignored: Tensor
    ) -> dict[str, Tensor]:
        """Compute the losses for at most one fish per patch. `ignored` is a (B,) mask."""
        vectors = self._compute_embeddings(features)
        templates = (ground_truth.angles.cos() < 0) + 2 * ground_truth.mirrored
        predictions = self.regress_anchors(
            vectors[ground_truth.images], torch.zeros_like(ground_truth.centers), templates
        )
        keypoints = self.correct_keypoints(features, predictions, ground_truth.images)

        logits = self.score(vectors)
        positive, quality = torch.zeros_like(logits, dtype=torch.bool), torch.zeros_like(logits)
        positive_indices = ground_truth.images, templates
        positive[positive_indices], quality[positive_indices] = (
            torch.ones_like(ground_truth.mirrored),
            self.compute_target_oks(keypoints, ground_truth),
        )
        loss_score = self.loss_score(logits, positive, quality, ~ignored[:, None])
        losses = self.compute_keypoint_losses(predictions, keypoints, ground_truth)
        return {"loss_score": loss_score, **losses}
