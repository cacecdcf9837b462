"""The square anchors of the face detectors, and their two rules for positives.

A fish's box is the square around its keypoints: a thin box would match no square anchor.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfish.codecs import Anchors
from mmfish.models.task_modules.anchor_generator import AnchorFishGenerator
from mmfish.models.task_modules.assigners import WindowAssigner
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import TASK_UTILS


@TASK_UTILS.register_module()
class AnchorBoxGenerator(AnchorFishGenerator):
    """Generates square anchors.

    Args:
        strides: The strides of the feature maps.
        scales: The side of each anchor of a cell, relative to the median fish size.
    """

    sides: Tensor

    def __init__(self, strides: Sequence[int], scales: Sequence[float] = (0.75, 1.5)) -> None:
        super().__init__(strides, num_headings=len(scales))
        self.scales = tuple(scales)

    def adapt(self, size: float, num_reflections: int) -> None:
        super().adapt(size, num_reflections=1)
        self.angles.zero_()
        self.register_buffer("sides", size * torch.tensor(self.scales), persistent=False)

    def build_anchors(self, centers: Tensor, templates: Tensor) -> Anchors:
        return super().build_anchors(centers, templates)._replace(sizes=self.sides[templates])


def _compute_square_boxes(fish: KeypointTargets, generator: Any) -> tuple[Tensor, Tensor]:
    """Return the (G, A, 2) centers and (G, 1) sides of the ground truth squares."""
    low, high = fish.keypoints.aminmax(dim=1)
    centers = ((low + high) / 2)[:, None].expand(-1, generator.num_templates, -1)
    return centers, (high - low).amax(dim=1, keepdim=True)


@TASK_UTILS.register_module()
class BoxOverlapAssigner(WindowAssigner):
    """RetinaFace's rule: an IoU of at least `threshold`."""

    def __init__(self, threshold: float = 0.35) -> None:
        self.threshold = threshold

    def compute_optimal_positions(
        self, fish: KeypointTargets, generator: Any, codec: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        positions, sides = _compute_square_boxes(fish, generator)
        return positions, positions[..., 0] * 0, (sides[:, 0] + generator.sides.max()) / 2

    def compute_position_costs(
        self, offsets: Tensor, radii: Tensor, stride: int, fish: KeypointTargets, generator: Any
    ) -> Tensor:
        box_sides, anchor = (
            _compute_square_boxes(fish, generator)[1][..., None],
            generator.sides[:, None],
        )
        overlaps = ((box_sides + anchor)[..., None] / 2 - offsets.abs()).clamp(min=0)
        intersections = overlaps.minimum(box_sides.minimum(anchor)[..., None]).prod(dim=-1)
        return (1 - intersections / (box_sides.square() + anchor.square() - intersections)) / (
            1 - self.threshold
        )


@TASK_UTILS.register_module()
class NeighbourCellAssigner(WindowAssigner):
    """YOLOv5's rule: the center's cell and its two nearest, with anchors within `ratio` in size."""

    def __init__(self, ratio: float = 4.0) -> None:
        self.ratio = ratio

    def compute_optimal_positions(
        self, fish: KeypointTargets, generator: Any, codec: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        positions, sides = _compute_square_boxes(fish, generator)
        is_mismatch = (sides / generator.sides).maximum(generator.sides / sides) >= self.ratio
        return positions, is_mismatch * 1e6, torch.full_like(fish.sizes, min(generator.strides))

    def compute_position_costs(
        self, offsets: Tensor, radii: Tensor, stride: int, fish: KeypointTargets, generator: Any
    ) -> Tensor:
        near, far = (offsets.abs() / stride).aminmax(dim=-1)
        return far.maximum(2 * near)
