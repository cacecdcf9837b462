"""A first stage that detects fish centers as the peaks of a heatmap."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from mmfish.geometry.points import to_xy
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import MODELS
from mmfish.shape.keypoint_stats import KeypointDatasetStats

CELLS_PER_CANDIDATE = 16  # limits the number of peaks; chosen empirically


@MODELS.register_module()
class CentroidHead(nn.Module):
    """Replaces `AnchorFishHead`. It predicts the unrotated mean shape at each peak.

    Args:
        in_channels: The channels of the last feature map.
        stride: The stride of the last feature map.
        sigma: The standard deviation of the target Gaussians, in median body lengths.
    """

    template: Tensor

    def __init__(self, in_channels: int, stride: int, sigma: float = 0.08) -> None:
        super().__init__()
        self.stride, self.sigma = stride, sigma
        self.score = nn.Conv2d(in_channels, 1, 1)
        self.score.bias = nn.Parameter(torch.tensor([-4.0]))

    def adapt(self, prior: KeypointDatasetStats) -> None:
        size = prior.size * prior.scale
        self.sigma_pixels, self.num_species = (
            self.sigma * prior.body_length_ratio * size,
            len(prior.categories),
        )
        template = torch.tensor(to_xy(size * prior.shape.mean), dtype=torch.float32)
        self.register_buffer("template", template, persistent=False)

    def _compute_cell_centers(self, maps: Tensor) -> Tensor:
        """Return the (H, W, 2) cell centers, in pixels."""
        rows, columns = (torch.arange(side, device=maps.device) for side in maps.shape[2:])
        return (
            torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2) + 0.5
        ) * self.stride

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the fields of `Candidates` for the first image, at each peak's centroid."""
        heatmap = self.score(features[-1].float()).sigmoid()
        # Non-peaks are scaled rather than zeroed, since runtimes break ties differently.
        peaks = torch.where(
            heatmap >= max_pool2d(heatmap, 3, 1, 1), heatmap, heatmap / 1000
        ).flatten()
        scores, cells = peaks.topk(peaks.shape[0] // CELLS_PER_CANDIDATE)
        moments = torch.cat(
            [heatmap * self._compute_cell_centers(heatmap).permute(2, 0, 1), heatmap], dim=1
        )
        sums = nn.functional.avg_pool2d(moments, 3, 1, 1)[0].flatten(1).T[cells]
        points = (sums[:, :2] / (sums[:, 2:] + 1e-9))[:, None] + self.template
        return scores, points, points[..., 0] * 0, scores[:, None].repeat(1, self.num_species)

    def loss(
        self, features: Sequence[Tensor], targets: KeypointTargets, ignored: Tensor
    ) -> dict[str, Tensor]:
        logits = self.score(features[-1].float())[:, 0]
        errors = self._compute_cell_centers(features[-1]) - targets.centers[:, None, None]
        gaussians = (-errors.square().sum(dim=3) / (2 * self.sigma_pixels**2)).exp()
        images = targets.images[:, None, None].expand_as(gaussians)
        expected = torch.zeros_like(logits).scatter_reduce(0, images, gaussians, "amax")
        is_valid = ~ignored[:, self.stride // 2 :: self.stride, self.stride // 2 :: self.stride]
        terms = nn.functional.binary_cross_entropy_with_logits(logits, expected, reduction="none")
        return {"loss_centroids": (terms * is_valid).sum() / expected.sum().clamp(min=1)}
