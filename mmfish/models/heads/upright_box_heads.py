"""The heads of the two-stage detector of upright boxes. Boxes are left, top, right, bottom."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from mmfish.models.layers import build_conv_block
from mmfish.models.network import ConfigType
from mmfish.registry import MODELS

INITIAL_SCORE = 0.01  # as in RetinaNet
EPSILON = 1e-7
# All chosen empirically.
INITIAL_SIDE = 2.5  # of a predicted box, in cells
MAX_LOG_SIDE = 3.0  # bounds the exponent of a predicted side, either way
POSITIVE_RADIUS = 0.3  # of the ellipse of positive cells, over the sides of the box
POSITIVE_RADIUS_LIMITS = 0.8, 1.5  # in cells; the lower exceeds half a cell's diagonal
MIN_MATCH_IOU = 0.3  # of a proposal, for the second stage to regress it to a fish
QUALITY_IOU_RANGE = 0.35, 0.85  # the IoUs for which the second stage's target score is 0 and 1
REFINEMENT_GAIN = 0.2  # from a linear output to a box offset


class UprightBoxTargets(NamedTuple):
    """The labels of B images, padded to M rows each."""

    boxes: Tensor  # (B, M, 4)
    categories: Tensor  # (B, M); negative if unknown
    is_fish: Tensor  # (B, M)
    is_ignored: Tensor  # (B, M); padding is neither

    @classmethod
    def from_samples(cls, samples: Sequence[BaseDataElement]) -> "UprightBoxTargets":
        def pad_rows(arrays: list) -> Tensor:
            rows = [torch.from_numpy(array) for array in arrays]
            placeholder = rows[0].new_zeros(1, *rows[0].shape[1:])  # makes M at least 1
            return pad_sequence([*rows, placeholder], batch_first=True)[:-1]

        instances = [sample.gt_instances for sample in samples]
        return cls(
            pad_rows([item.boxes for item in instances]),
            pad_rows([item.categories for item in instances]),
            pad_rows([~item.ignored for item in instances]),
            pad_rows([item.ignored for item in instances]),
        )


def split_boxes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., 2) centers and sides of (..., 4) boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def join_boxes(centers: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centers - sides / 2, centers + sides / 2], -1)


def compute_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU of (..., 4) boxes that broadcast."""

    def compute_area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    low, high = torch.minimum(first, second), torch.maximum(first, second)
    intersection = compute_area((low[..., 2:] - high[..., :2]).clamp(min=0))
    hull = compute_area(high[..., 2:] - low[..., :2]) + EPSILON
    union = sum(compute_area(boxes[..., 2:] - boxes[..., :2]) for boxes in (first, second))
    union = union - intersection + EPSILON
    return intersection / union, intersection / union - 1 + union / hull


def is_in_ignored_region(points: Tensor, boxes: Tensor, is_ignored: Tensor) -> Tensor:
    """Return a (B, P) mask for (B or 1, P, 2) points and the (B, M) ignored ones of `boxes`."""
    points, boxes = points[:, :, None], boxes[:, None]
    is_inside = ((points >= boxes[..., :2]) & (points <= boxes[..., 2:])).all(-1)
    return (is_inside & is_ignored[:, None]).any(-1)


@MODELS.register_module()
class BoxProposalHead(nn.Module):
    """Predicts a score and a box, of no species, at each cell of one feature map."""

    def __init__(
        self, in_channels: int, stride: int, loss_score: ConfigType, box_weight: float = 2.0
    ) -> None:
        super().__init__()
        self.stride, self.box_weight = stride, box_weight
        self.loss_score = MODELS.build(loss_score)
        self.output = nn.Conv2d(in_channels, 5, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        initial_logit = math.log(INITIAL_SCORE / (1 - INITIAL_SCORE))
        self.output.bias = nn.Parameter(torch.tensor([initial_logit, 0, 0, 0, 0]))

    def decode_cells(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return (B, P) logits, (B, P, 4) boxes and the (P, 2) centers of the P cells."""
        maps = self.output(features[0].float())
        ones = torch.ones_like(maps[0, 0])
        cells = torch.stack([ones.cumsum(1), ones.cumsum(0)], -1).reshape(-1, 2) - 0.5
        outputs = maps.flatten(2).transpose(1, 2)
        sides = INITIAL_SIDE * outputs[..., 3:].clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        boxes = join_boxes(cells + outputs[..., 1:3], sides)
        return outputs[..., 0], self.stride * boxes, self.stride * cells

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return (B * P,) scores and (B * P, 4) boxes: those of each image in turn."""
        logits, boxes, _ = self.decode_cells(features)
        return logits.flatten().sigmoid(), boxes.reshape(-1, 4)

    def loss(
        self, logits: Tensor, boxes: Tensor, cells: Tensor, targets: UprightBoxTargets
    ) -> dict[str, Tensor]:
        """Takes the outputs of `decode_cells`. A cell learns the fish whose center is nearest."""
        centers, sides = split_boxes(targets.boxes)
        limits = [self.stride * limit for limit in POSITIVE_RADIUS_LIMITS]
        radii = (POSITIVE_RADIUS * sides).clamp(*limits)
        distances = ((cells[:, None] - centers[:, None]) / radii[:, None]).square().sum(-1)
        distances, rows = distances.masked_fill(~targets.is_fish[:, None], math.inf).min(-1)
        is_positive = distances < 1
        target_boxes = targets.boxes.take_along_dim(rows[..., None], 1)
        ious, generalized_ious = compute_overlaps(boxes, target_boxes)
        qualities = ious.detach() * is_positive
        box_loss = ((1 - generalized_ious) * is_positive).sum() / is_positive.sum().clamp(min=1)
        is_ignored = is_in_ignored_region(cells[None], targets.boxes, targets.is_ignored)
        return {
            "loss_score": self.loss_score(
                logits, is_positive, qualities, is_positive | ~is_ignored
            ),
            "loss_box": self.box_weight * box_loss,
        }


@MODELS.register_module()
class BoxRefinementHead(nn.Module):
    """Predicts the score, box and species of the proposal at the center of each crop.

    Args:
        feature_channels: Of each of the backbone's feature maps.
        feature_sides: Their sides, in cells.
        cell_channels: The channels that each map is reduced to before it is flattened.
        channels: Of the hidden layer.
    """

    def __init__(
        self,
        feature_channels: Sequence[int],
        feature_sides: Sequence[int],
        cell_channels: Sequence[int],
        channels: int,
        loss_score: ConfigType,
        box_weight: float = 2.0,
        species_weight: float = 0.5,
        label_smoothing: float = 0.05,
    ) -> None:
        super().__init__()
        self.box_weight, self.species_weight = box_weight, species_weight
        self.label_smoothing = label_smoothing
        self.loss_score = MODELS.build(loss_score)
        self.reductions = nn.ModuleList(
            build_conv_block(inputs, outputs, 1)
            for inputs, outputs in zip(feature_channels, cell_channels, strict=True)
        )
        flat_count = sum(
            count * side**2 for count, side in zip(cell_channels, feature_sides, strict=True)
        )
        self.hidden = nn.Sequential(
            nn.Linear(flat_count, channels, bias=False), nn.BatchNorm1d(channels), nn.ReLU()
        )
        self.output = nn.Linear(channels, 5)
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)
        self.species = nn.Linear(channels + feature_channels[-1], 1)

    def set_species_count(self, species_count: int) -> None:
        self.species = nn.Linear(self.species.in_features, species_count)

    def decode_crops(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return (N,) logits, (N, 4) boxes relative to the proposal, and (N, C) species logits."""
        flat = [
            reduce(maps.float()).flatten(1)
            for reduce, maps in zip(self.reductions, features, strict=True)
        ]
        hidden = self.hidden(torch.cat(flat, 1))
        outputs = self.output(hidden)
        offsets = REFINEMENT_GAIN * outputs[:, 1:]
        boxes = join_boxes(offsets[:, :2], offsets[:, 2:].clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp())
        pooled = features[-1].float().mean((2, 3))
        return outputs[:, 0], boxes, self.species(torch.cat([hidden, pooled], 1))

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        logits, boxes, species_logits = self.decode_crops(features)
        return logits.sigmoid(), boxes, species_logits.softmax(1)

    def loss(
        self, features: Sequence[Tensor], proposals: Tensor, targets: UprightBoxTargets
    ) -> dict[str, Tensor]:
        """`targets` has the labels of the image of each of the (N, 4) `proposals`."""
        logits, relative_boxes, species_logits = self.decode_crops(features)
        centers, sides = split_boxes(proposals)
        boxes = centers.repeat(1, 2) + relative_boxes * sides.repeat(1, 2)
        proposal_ious = compute_overlaps(proposals[:, None], targets.boxes)[0] * targets.is_fish
        proposal_ious, rows = proposal_ious.max(1)
        is_matched = proposal_ious > MIN_MATCH_IOU
        indices = torch.arange(len(rows), device=rows.device)
        ious, generalized_ious = compute_overlaps(boxes, targets.boxes[indices, rows])
        low, high = QUALITY_IOU_RANGE
        qualities = is_matched * ((ious.detach() - low) / (high - low)).clamp(0, 1)
        is_ignored = is_in_ignored_region(centers[:, None], targets.boxes, targets.is_ignored)
        categories = targets.categories[indices, rows]
        has_species = is_matched & (categories >= 0)
        species_losses = cross_entropy(
            species_logits,
            categories.clamp(min=0),
            reduction="none",
            label_smoothing=self.label_smoothing,
        )

        def average_over(values: Tensor, mask: Tensor) -> Tensor:
            return (values * mask).sum() / mask.sum().clamp(min=1)

        is_valid = is_matched | ~is_ignored[:, 0]
        return {
            "loss_refined_score": self.loss_score(logits, is_valid, qualities, is_valid),
            "loss_refined_box": self.box_weight * average_over(1 - generalized_ious, is_matched),
            "loss_species": self.species_weight * average_over(species_losses, has_species),
        }
