"""Dense heads that give every cell a score, a rotated box and a species."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmengine.model import BaseModule
from mmengine.structures import BaseDataElement
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, max_pool2d

from mmfish.compat.rotate import import_mmrotate
from mmfish.inference.species import UNKNOWN_CATEGORY
from mmfish.models.batch import concatenate_field
from mmfish.models.network import ConfigType
from mmfish.models.task_modules.anchor_generator import compute_grid_centers
from mmfish.registry import MODELS
from mmfish.shape.box_stats import BoxDatasetStats

MAX_LOG_SIZE = 2.5  # the covariance of a much thinner box is singular in float32
HALF_DIAGONAL = 0.72  # of a cell, rounded up: such a radius always covers a cell center


class BoxTargets(NamedTuple):
    """The G boxes of a batch."""

    boxes: Tensor  # (G, 5) in MMRotate's le90
    categories: Tensor  # (G,)
    ignored: Tensor  # (G,) true for a region that is excluded from the loss
    images: Tensor  # (G,) the index in the batch

    @classmethod
    def from_samples(cls, samples: Sequence[BaseDataElement], device: torch.device) -> "BoxTargets":
        instances = [sample.gt_instances for sample in samples]
        fields = {name: concatenate_field(instances, name, device) for name in cls._fields[:-1]}
        images = torch.repeat_interleave(torch.tensor([len(item) for item in instances]))
        return cls(**fields, images=images.to(device))

    def compute_offsets(self, points: Tensor) -> Tensor:
        """Return the (G, M, 2) absolute offsets of M points along and across each box."""
        x, y = (points - self.boxes[:, None, :2]).unbind(dim=-1)
        cos, sin = self.boxes[:, 4:].cos(), self.boxes[:, 4:].sin()
        return torch.stack([x * cos + y * sin, y * cos - x * sin], dim=-1).abs()

    def reduce_per_image(
        self, values: Tensor, count: int, reduce: str, initial_value: float
    ) -> Tensor:
        """Reduce (G, M) `values` over the boxes of each image, to (count, M)."""
        result = values.new_full((count, values.shape[1]), initial_value)
        return result.scatter_reduce(0, self.images[:, None].expand_as(values), values, reduce)


class CellAssignment(NamedTuple):
    """The targets of the (B, M) cells of a batch, of which P are positive."""

    nearest: Tensor  # (B, M) the minimum of `compute_distances` over the boxes
    is_valid: Tensor  # (B, M) false in ignored regions
    positives: tuple[Tensor, Tensor]  # (P,) images and (P,) cells
    boxes: Tensor  # (P, 5) the decoded predictions
    targets: Tensor  # (P, 5)


class RotatedHead(BaseModule):
    """Regresses the cosine and sine of twice the angle, which are continuous at 90 degrees.

    Args:
        in_channels: The channels of every feature map.
        strides: The strides of the feature maps.
        loss_score: The loss on the scores of all cells.
        loss_box: One of MMRotate's losses on decoded boxes. It trains the center and the sides.
        angle_weight: The weight of the L1 loss on the angle.
        species_weight: The weight of the species loss. With a much lower one, a short run may not
            learn the species.
    """

    def __init__(
        self,
        in_channels: int,
        strides: Sequence[int],
        loss_score: ConfigType,
        loss_box: ConfigType,
        angle_weight: float = 1.0,
        species_weight: float = 0.5,
    ) -> None:
        super().__init__()
        import_mmrotate()
        self.in_channels, self.strides = in_channels, tuple(strides)
        self.angle_weight, self.species_weight = angle_weight, species_weight
        self.loss_score, self.loss_box = MODELS.build(loss_score), MODELS.build(loss_box)

    def adapt(self, prior: BoxDatasetStats) -> None:
        # The base box is the median fish at the finest level, and scales with the stride.
        self.base_sizes = [
            side * prior.scale / self.strides[0] for side in (prior.size, prior.depth)
        ]
        self.score = nn.Linear(self.in_channels, 1)
        self.regress = nn.Linear(self.in_channels, 6 + len(prior.categories))
        for layer, bias in ((self.score, -4.6), (self.regress, 0)):  # an initial score of 0.01
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)

    def _flatten_levels(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the (B, M, C) features, and the (M, 4) centers and strides."""
        cells = torch.cat([maps.permute(0, 2, 3, 1).flatten(1, 2) for maps in features], dim=1)
        grid = []
        for maps, stride in zip(features, self.strides, strict=True):
            centers = compute_grid_centers(maps.shape[2:], stride, cells.device)
            grid.append(torch.cat([centers, torch.full_like(centers, stride)], dim=1))
        return cells.float(), torch.cat(grid)

    def _decode_boxes(self, cells: Tensor, grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (P, 5) boxes, (P, 2) double-angle vectors and (P, C) species logits."""
        codes, strides = self.regress(cells), grid[:, 2:]
        sides = codes[:, 2:4].clamp(-MAX_LOG_SIZE, MAX_LOG_SIZE).exp() * codes.new_tensor(
            self.base_sizes
        )
        # The gradient of atan2 is unbounded near the origin, where training starts.
        angles = torch.atan2(codes[:, 5:6], codes[:, 4:5]).detach() / 2
        boxes = torch.cat([grid[:, :2] + codes[:, :2] * strides, sides * strides, angles], dim=1)
        return boxes, codes[:, 4:6], codes[:, 6:]

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return (B * M,) scores, (B * M, 5) boxes and (B * M, C) species, image by image."""
        cells, grid = self._flatten_levels(features)
        cells, grid = cells.flatten(0, 1), grid.repeat(cells.shape[0], 1)
        boxes, _, species = self._decode_boxes(cells, grid)
        return self.score(cells)[:, 0].sigmoid(), boxes, species.softmax(dim=1)

    def loss(self, features: Sequence[Tensor], ground_truth: BoxTargets) -> dict[str, Tensor]:
        cells, grid = self._flatten_levels(features)
        offsets = ground_truth.compute_offsets(grid[:, :2])
        distances = self.compute_distances(ground_truth, offsets, grid).masked_fill(
            ground_truth.ignored[:, None], torch.inf
        )
        # A cell within several boxes is assigned to the nearest.
        nearest = ground_truth.reduce_per_image(distances, len(cells), "amin", torch.inf)
        rows, columns = ((distances < 1) & (distances == nearest[ground_truth.images])).nonzero().T
        positive_indices, targets, count = (
            (ground_truth.images[rows], columns),
            ground_truth.boxes[rows],
            max(len(rows), 1),
        )
        boxes, directions, species = self._decode_boxes(cells[positive_indices], grid[columns])

        covered = (offsets < ground_truth.boxes[:, None, 2:4] / 2).all(
            dim=-1
        ) & ground_truth.ignored[:, None]
        is_valid = (ground_truth.reduce_per_image(covered.float(), len(cells), "amax", 0) == 0) | (
            nearest < 1
        )
        target_directions = torch.cat(
            [(2 * targets[:, 4:]).cos(), (2 * targets[:, 4:]).sin()], dim=1
        )
        species_loss = cross_entropy(
            species, ground_truth.categories[rows], reduction="sum", ignore_index=UNKNOWN_CATEGORY
        )
        assigned = CellAssignment(nearest, is_valid, positive_indices, boxes.detach(), targets)
        return {
            "loss_score": self.compute_score_loss(self.score(cells)[..., 0], assigned),
            "loss_box": self.loss_box(boxes, targets, avg_factor=count),
            "loss_angle": self.angle_weight * (directions - target_directions).abs().sum() / count,
            "loss_species": self.species_weight * species_loss / count,
        }

    def compute_distances(self, ground_truth: BoxTargets, offsets: Tensor, grid: Tensor) -> Tensor:
        """Return (G, M) normalized box-to-cell distances. Below 1 a cell is positive."""
        raise NotImplementedError

    def compute_score_loss(self, logits: Tensor, cells: CellAssignment) -> Tensor:
        raise NotImplementedError


def _compute_ellipse_distances(ground_truth: BoxTargets, offsets: Tensor, grid: Tensor) -> Tensor:
    """Return (G, M) distances that are 1 on an ellipse of about half the box's length."""
    radii = ground_truth.boxes[:, None, 2:4] * offsets.new_tensor([0.28, 0.5])
    return (offsets / radii.maximum(HALF_DIAGONAL * grid[:, 2:])).square().sum(dim=-1)


@MODELS.register_module()
class RotatedYOLOHead(RotatedHead):
    """Positives are the cells near a box's center, on the levels that match its length.

    The score's target is the predicted box's IoU, so that NMS keeps the best box. See `RotatedHead`
    for the arguments.
    """

    def compute_distances(self, ground_truth: BoxTargets, offsets: Tensor, grid: Tensor) -> Tensor:
        optimal_strides = (ground_truth.boxes[:, 2:3] / self.base_sizes[0]).clamp(
            self.strides[0], self.strides[-1]
        )
        is_wrong_level = (optimal_strides / grid[:, 2]).log2().abs() > 0.7
        return _compute_ellipse_distances(ground_truth, offsets, grid).masked_fill(
            is_wrong_level, torch.inf
        )

    def compute_score_loss(self, logits: Tensor, cells: CellAssignment) -> Tensor:
        from mmrotate.structures.bbox import rbbox_overlaps

        quality = torch.zeros_like(logits)
        overlaps = rbbox_overlaps(cells.boxes, cells.targets, is_aligned=True)
        quality[cells.positives] = overlaps.flatten()
        return self.loss_score(logits, cells.nearest < 1, quality, cells.is_valid)


@MODELS.register_module()
class RotatedCenterHead(RotatedHead):
    """CenterNet on one level, with a Gaussian aligned to each box. See `RotatedHead`."""

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        scores, boxes, species = super().forward(features)
        heatmap = scores.view_as(features[0][:, :1])
        return scores * (heatmap >= max_pool2d(heatmap, 3, 1, 1)).flatten(), boxes, species

    def compute_distances(self, ground_truth: BoxTargets, offsets: Tensor, grid: Tensor) -> Tensor:
        # Relative to the nearest cell, so that each box has a cell whose target is exactly 1.
        distances = _compute_ellipse_distances(ground_truth, offsets, grid)
        return distances - distances.amin(dim=1, keepdim=True)

    def compute_score_loss(self, logits: Tensor, cells: CellAssignment) -> Tensor:
        heatmap, peaks = (-2 * cells.nearest).exp(), (cells.nearest == 0).sum().clamp(min=1)
        return self.loss_score(logits.sigmoid(), heatmap, weight=cells.is_valid, avg_factor=peaks)
