"""Anchor fish: the mean fish at several headings, on every cell of the feature maps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmfish.codecs import Anchors
from mmfish.registry import TASK_UTILS


def compute_grid_centers(grid: Sequence[int], stride: int, device: torch.device) -> Tensor:
    """Return the (H * W, 2) cell centers, in pixels, of a feature map whose `grid` is (H, W)."""
    height, width = grid
    cells = torch.arange(height * width, device=device)
    rows = torch.div(cells, width, rounding_mode="trunc")
    return (torch.stack([cells - rows * width, rows], dim=1).float() + 0.5) * stride


@TASK_UTILS.register_module()
class AnchorFishGenerator(nn.Module):
    """Generates A templates per cell: each heading in each reflection.

    Cells are indexed in row-major order, level by level.

    Args:
        strides: The strides of the feature maps.
        num_headings: The number of evenly spaced headings.
    """

    angles: Tensor
    mirrored: Tensor

    def __init__(self, strides: Sequence[int], num_headings: int = 8) -> None:
        super().__init__()
        self.strides, self.num_headings = tuple(strides), num_headings

    def adapt(self, size: float, num_reflections: int) -> None:
        self.size = size
        templates = torch.arange(self.num_headings * num_reflections)
        angles = (templates % self.num_headings) * (2 * math.pi / self.num_headings)
        self.register_buffer("angles", angles, persistent=False)
        self.register_buffer("mirrored", templates >= self.num_headings, persistent=False)

    @property
    def num_templates(self) -> int:
        return self.angles.shape[0]

    def compute_cell_centers(self, grids: Sequence[Sequence[int]]) -> Tensor:
        """Return the (M, 2) cell centers of feature maps with these heights and widths."""
        levels = zip(grids, self.strides, strict=True)
        return torch.cat([compute_grid_centers(*level, self.angles.device) for level in levels])

    def build_anchors(self, centers: Tensor, templates: Tensor) -> Anchors:
        angles = self.angles[templates]
        return Anchors(centers, angles, angles * 0 + self.size, self.mirrored[templates])
