"""The dense head: anchor fish on every cell of the feature maps."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, max_pool2d

from mmfish.codecs.pca_keypoint import TRANSFORM_SIZE
from mmfish.models.batch import copy_to_device
from mmfish.models.heads.base_anchor_head import BaseAnchorKeypointHead
from mmfish.models.network import ConfigType
from mmfish.models.task_modules.assigners import Assignment
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import MODELS, TASK_UTILS
from mmfish.shape.keypoint_stats import KeypointDatasetStats

CELLS_PER_CANDIDATE = 4  # limits the number of decoded anchors; chosen empirically
PEAK_LOGIT = -1.4  # a score of 0.2; chosen empirically


@MODELS.register_module()
class AnchorFishHead(BaseAnchorKeypointHead):
    """Scores the anchors of every feature map cell, and regresses the selected ones.

    Args:
        assigner: Selects the positive anchors.
        miner: Selects the negative anchors. None uses all of them.
        proposals_only: Whether to predict only what a refinement stage needs, which is faster: the
            transform of each cell's best anchor. It needs a codec with `frame="fish"`.
        head_options: See `BaseAnchorKeypointHead`.
    """

    def __init__(
        self,
        assigner: ConfigType,
        miner: ConfigType | None = None,
        proposals_only: bool = False,
        **head_options: Any,
    ) -> None:
        super().__init__(**head_options)
        self.assigner = TASK_UTILS.build(assigner)
        self.miner = miner and TASK_UTILS.build(miner)
        self.proposals_only = proposals_only

    def adapt(self, prior: KeypointDatasetStats) -> None:
        self.build_layers(prior, prior.size * prior.scale, initial_score=0.01)
        # A tuple, so that these copies stay on the host when the head moves to a GPU.
        self._host_modules = copy.deepcopy((self.generator, self.codec))

    def _flatten_levels(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the (B, M, C) features and (M, 2) centers of all cells."""
        cells = torch.cat([maps.permute(0, 2, 3, 1).flatten(1, 2) for maps in features], dim=1)
        return cells.float(), self.generator.compute_cell_centers(
            [maps.shape[2:] for maps in features]
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the fields of `Candidates` for each image in turn, in descending score.

        With `proposals_only`, return (P,) scores and (P, 5) transforms: the x and y of the center,
        those of the axis, and 1 for a reflection.
        """
        cells, centers = self._flatten_levels(features)
        levels: Sequence[Tensor] = [
            self.score(maps.permute(0, 2, 3, 1).float()) for maps in features
        ]
        if self.proposals_only:  # each cell proposes only its best template
            levels, templates = zip(
                *(level.max(dim=3, keepdim=True) for level in levels), strict=True
            )
        logits, best = _select_anchors(levels, cells.shape[1] // CELLS_PER_CANDIDATE)
        rows = torch.div(best, levels[0].shape[3], rounding_mode="trunc")
        images = torch.div(rows, cells.shape[1], rounding_mode="trunc")
        inputs = cells.flatten(0, 1)[rows], centers[rows - images * cells.shape[1]]
        if self.proposals_only:
            best_templates = torch.cat([level.flatten(1) for level in templates], dim=1).flatten()
            return logits.sigmoid(), self._regress_transforms(*inputs, best_templates[rows])
        return self.regress_anchors(*inputs, best - rows * levels[0].shape[3]).to_candidates(logits)

    def _regress_transforms(self, features: Tensor, centers: Tensor, templates: Tensor) -> Tensor:
        """Like `regress_anchors`, with only the rows of the output layer that give a transform."""
        template_count = self.generator.num_templates
        weight = self.regress.weight.reshape(template_count, -1, self.in_channels)
        bias = self.regress.bias.reshape(template_count, -1)
        codes = linear(
            features, weight[:, :TRANSFORM_SIZE].flatten(0, 1), bias[:, :TRANSFORM_SIZE].flatten()
        )
        rows = torch.arange(features.shape[0], device=features.device) * template_count + templates
        centers, angles, sizes, mirrored = self.codec.decode_transforms(
            codes.reshape(-1, TRANSFORM_SIZE)[rows],
            self.generator.build_anchors(centers, templates),
        )
        others = sizes * angles.cos(), sizes * angles.sin(), mirrored.float()
        return torch.cat([centers, torch.stack(others, dim=1)], dim=1)

    def loss(
        self,
        features: Sequence[Tensor],
        ground_truth: KeypointTargets,
        ignored: Tensor,
        host_ground_truth: KeypointTargets,
    ) -> dict[str, Tensor]:
        """Compute the losses. `ignored` is a (B, H, W) mask of regions without negatives.

        The assigner takes `host_ground_truth`, since counting positives on a GPU blocks the host.
        """
        cells, centers = self._flatten_levels(features)
        grids = [maps.shape[2:] for maps in features]
        assignment = self.assigner(host_ground_truth, grids, *self._host_modules)
        selected = Assignment(*(copy_to_device(field, cells.device) for field in assignment))
        targets = ground_truth.select(selected.fish)
        predictions = self.regress_anchors(
            cells[targets.images, selected.cells], centers[selected.cells], selected.templates
        )

        logits = self.score(cells)
        positive, quality = torch.zeros_like(logits, dtype=torch.bool), torch.zeros_like(logits)
        positive_indices = targets.images, selected.cells, selected.templates
        positive[positive_indices], quality[positive_indices] = (
            torch.ones_like(targets.mirrored),
            self.compute_target_oks(predictions.keypoints, targets),
        )
        columns, rows = centers.long().unbind(dim=1)
        negative = ~positive & ~ignored[:, rows, columns, None]
        if self.miner:
            flat = (values.flatten(1) for values in (logits, positive, negative))
            negative = self.miner(*flat).view_as(negative)
        loss_score = self.loss_score(logits, positive, quality, positive | negative)
        return {"loss_score": loss_score, **self.compute_positive_losses(predictions, targets)}


def _select_anchors(levels: Sequence[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """Select `count` anchors of each image, from (B, H, W, A) logits of each level.

    Returns:
        Their (B * count,) logits, descending in each image, and indices in the flattened batch.
    """
    # One fish activates about a dozen anchors. Local maxima rank first, so a crowded image loses
    # NMS voters before it loses detections.
    peaks = [
        (level >= max_pool2d(level.permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1))
        & (level > PEAK_LOGIT)
        for level in levels
    ]
    logits, is_peak = (
        torch.cat([level.flatten(1) for level in maps], dim=1).float() for maps in (levels, peaks)
    )
    # OpenVINO cannot compile a batched gather.
    images = torch.arange(logits.shape[0], device=logits.device)[:, None]
    selected = (logits + 100 * is_peak).topk(count).indices + images * logits.shape[1]
    logits, order = logits.flatten()[selected].topk(count)
    return logits.flatten(), selected.flatten()[order + images * count].flatten()
