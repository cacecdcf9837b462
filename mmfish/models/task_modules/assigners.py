"""Assigners of positive anchors. They search a window per fish, so memory is linear in the fish."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmfish.codecs import BasePCACodec
from mmfish.models.task_modules.anchor_generator import AnchorFishGenerator
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import TASK_UTILS

# Of `PoseAssigner`, in strides. The upper one keeps large fish from dominating the loss.
REACH_LIMITS = 1.2, 2.0


class Assignment(NamedTuple):
    """The (P,) cell, template and ground truth indices of the positive anchors."""

    cells: Tensor
    templates: Tensor
    fish: Tensor


class WindowAssigner:
    """Assigns to each fish the anchors of cost <= 1, and always its lowest-cost anchor.

    The cost is a position cost plus a template cost. An anchor that matches several fish is
    assigned to the one with the lowest cost.
    """

    def compute_optimal_positions(
        self, fish: KeypointTargets, generator: AnchorFishGenerator, codec: BasePCACodec
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return (G, A, 2) optimal positions, (G, A) template costs and (G,) search radii."""
        raise NotImplementedError

    def compute_position_costs(
        self, offsets: Tensor, radii: Tensor, stride: int, fish: KeypointTargets, generator: Any
    ) -> Tensor:
        """Return the (G, A, W) costs of the (G, A, W, 2) offsets from the optimal positions."""
        return offsets.square().sum(dim=-1) / radii[:, None, None].square()

    def __call__(
        self,
        fish: KeypointTargets,
        grids: Sequence[Sequence[int]],
        generator: AnchorFishGenerator,
        codec: BasePCACodec,
    ) -> Assignment:
        if not len(fish.sizes):
            return Assignment(fish.images, fish.images, fish.images)
        positions, mismatches, radii = self.compute_optimal_positions(fish, generator, codec)
        level_cells, level_costs, cell_offset = [], [], 0
        for stride, (height, width) in zip(generator.strides, grids, strict=True):
            radius = math.ceil(float(radii.max()) / stride)
            steps = torch.arange(-radius, radius + 1, device=positions.device)
            last = steps.new_tensor([width - 1, height - 1])
            nearest = (positions / stride).long().clamp(min=0).minimum(last)
            window = nearest[:, :, None] + torch.cartesian_prod(steps, steps)
            offsets = (window + 0.5) * stride - positions[:, :, None]
            costs = self.compute_position_costs(offsets, radii, stride, fish, generator)
            costs = costs + mismatches[..., None]
            outside = ((window < 0) | (window > last)).any(dim=-1)
            level_costs.append(costs.masked_fill(outside, math.inf))
            level_cells.append(cell_offset + window[..., 1] * width + window[..., 0])
            cell_offset += height * width
        costs, cells = torch.cat(level_costs, dim=-1), torch.cat(level_cells, dim=-1)

        selected = costs <= costs.amin(dim=(1, 2), keepdim=True).clamp(min=1)
        instance_indices, templates, _ = selected.nonzero(as_tuple=True)
        cells = cells[selected]
        anchors = (
            fish.images[instance_indices] * cell_offset + cells
        ) * generator.num_templates + templates
        by_cost = costs[selected].argsort(stable=True)
        anchors, by_anchor = anchors[by_cost].sort(stable=True)
        lowest_cost = by_cost[by_anchor][anchors.diff(prepend=anchors[:1] - 1) > 0]
        return Assignment(cells[lowest_cost], templates[lowest_cost], instance_indices[lowest_cost])


@TASK_UTILS.register_module()
class DistanceAssigner(WindowAssigner):
    """The paper's rule: a threshold on the Euclidean distance between keypoint vectors.

    Args:
        threshold: The RMS distance per keypoint, in anchor sizes. 0.15 is the paper's 30 px for 4
            keypoints on a 100 px fish.
    """

    def __init__(self, threshold: float = 0.15) -> None:
        self.threshold = threshold

    def compute_optimal_positions(
        self, fish: KeypointTargets, generator: AnchorFishGenerator, codec: BasePCACodec
    ) -> tuple[Tensor, Tensor, Tensor]:
        templates = torch.arange(generator.num_templates, device=fish.sizes.device)
        at_origin = generator.build_anchors(fish.sizes.new_zeros(len(templates), 2), templates)
        offsets = fish.keypoints[:, None] - codec.compute_anchor_keypoints(at_origin)
        weights = (fish.labeled / fish.labeled.sum(dim=1, keepdim=True))[:, None, :, None]
        # The mean squared distance is that of the best shift, plus the squared distance from it.
        positions = (offsets * weights).sum(dim=2)
        variances = ((offsets - positions[:, :, None]).square() * weights).sum(dim=(2, 3))
        reach = self.threshold * generator.size
        return positions, variances / reach**2, torch.full_like(fish.sizes, reach)


@TASK_UTILS.register_module()
class PoseAssigner(WindowAssigner):
    """Assigns the anchors near a fish's center that match its heading and reflection.

    Args:
        reach: The radius, in fish sizes. It is clamped to `REACH_LIMITS`.
    """

    def __init__(self, reach: float = 0.2) -> None:
        self.reach = reach

    def compute_optimal_positions(
        self, fish: KeypointTargets, generator: AnchorFishGenerator, codec: BasePCACodec
    ) -> tuple[Tensor, Tensor, Tensor]:
        angle_differences = (fish.angles[:, None] - generator.angles + math.pi) % (
            2 * math.pi
        ) - math.pi
        # A fish about midway between two headings matches both.
        is_mismatch = angle_differences.abs() > 0.65 * 2 * math.pi / generator.num_headings
        is_mismatch |= fish.mirrored[:, None] != generator.mirrored
        stride = generator.strides[0]
        positions = fish.centers[:, None].expand(-1, generator.num_templates, -1)
        return (
            positions,
            is_mismatch * 1e6,
            (self.reach * fish.sizes).clamp(*(limit * stride for limit in REACH_LIMITS)),
        )
