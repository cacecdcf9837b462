"""A refinement head in which the cells of a patch vote for the keypoints near them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from mmfish.models.heads.base_anchor_head import Regression
from mmfish.models.heads.second_look_head import SecondLookHead
from mmfish.models.layers import build_conv_block
from mmfish.models.task_modules.anchor_generator import compute_grid_centers
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import MODELS
from mmfish.shape.keypoint_stats import KeypointDatasetStats

# Both in fish sizes, and chosen empirically.
VOTE_SIGMA = 0.15  # of the Gaussian that weights a cell by its distance from the regressed keypoint
OFFSET_UNIT = 0.2  # the offset from a cell's center for an output of 1


@MODELS.register_module()
class VotingRefinementHead(SecondLookHead):
    """Corrects each regressed keypoint by a weighted mean of the offsets that nearby cells predict.

    A fully connected layer must learn each misalignment of a patch separately, whereas the cells
    share their weights. It needs `loss_points`, and a codec with `frame="fish"`.

    Args:
        feature_channels, strides: Of two feature maps. The second has twice the stride.
        vote_channels: The channels in which they are summed.
        head_options: See `SecondLookHead`.
    """

    cell_centers: Tensor  # (M, 1, 2) in the body frame of the patch

    def __init__(
        self,
        feature_channels: Sequence[int],
        strides: Sequence[int],
        vote_channels: int,
        **head_options: Any,
    ) -> None:
        super().__init__(feature_channels, strides, **head_options)
        self.vote_channels, self.stride = vote_channels, strides[0]
        self.laterals = nn.ModuleList(
            build_conv_block(count, vote_channels, 1, relu=False) for count in feature_channels
        )

    def adapt(self, prior: KeypointDatasetStats) -> None:
        super().adapt(prior)
        self.vote = nn.Linear(self.vote_channels, 3 * len(prior.skeleton))  # x, y and a logit
        nn.init.zeros_(self.vote.weight)
        nn.init.zeros_(self.vote.bias)
        width, height = self.patch_size
        grid = height // self.stride, width // self.stride
        pixels = compute_grid_centers(grid, self.stride, torch.device("cpu"))
        centers = (pixels / torch.tensor(self.patch_size) - 0.5) * torch.tensor(prior.window)
        self.register_buffer("cell_centers", centers[:, None].float(), persistent=False)

    def correct_keypoints(
        self, features: Sequence[Tensor], predictions: Regression, rows: Tensor | slice
    ) -> Tensor:
        fine, coarse = (
            lateral(maps.float()) for lateral, maps in zip(self.laterals, features, strict=True)
        )
        cells = (fine + interpolate(coarse, scale_factor=2.0)).relu().permute(0, 2, 3, 1)
        votes = self.vote(cells.flatten(1, 2)[rows])
        # (P, M, K) each. A last axis of x and y would be too short for vector instructions.
        vote_x, vote_y, logits = votes.split(self.vote.out_features // 3, dim=2)
        points = predictions.keypoints.detach()[:, None]
        x, y = (self.cell_centers[..., axis] - points[..., axis] for axis in (0, 1))
        logits = logits - (x * x + y * y) / (2 * VOTE_SIGMA**2)
        # A further vote with a logit of 0 is for the regressed keypoint itself.
        weights = torch.cat([logits, 0 * logits[:, :1]], dim=1).softmax(dim=1)[:, :-1]
        offsets = x + OFFSET_UNIT * vote_x, y + OFFSET_UNIT * vote_y
        shifts = torch.stack([(weights * offset).sum(dim=1) for offset in offsets], dim=2)
        return self.codec.limit_deformation(predictions.keypoints + shifts, predictions.anchors)

    def compute_keypoint_losses(
        self, predictions: Regression, keypoints: Tensor, targets: KeypointTargets
    ) -> dict[str, Tensor]:
        losses = self.compute_positive_losses(predictions, targets)
        if self.loss_points:
            loss = self.loss_points(keypoints, targets.keypoints, targets.labeled, targets.sizes)
            losses["loss_points"] = (losses["loss_points"] + loss) / 2
        return losses
