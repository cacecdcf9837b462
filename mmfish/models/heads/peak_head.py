"""A top-down head with sub-pixel precision on a coarse feature map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmfish.models.layers import build_conv_block
from mmfish.registry import MODELS


@MODELS.register_module()
class PeakHead(nn.Module):
    """Predicts a heatmap and offsets per keypoint, and averages the votes around the peak.

    It returns (N, K, 2) keypoints in the normalized coordinates of `AffineCrops`.

    Args:
        in_channels: The channels of the last feature map. The estimator sets it.
        out_channels: The keypoint count. The estimator sets it.
        sigma: The standard deviation of the target heatmap, in cells.
        radius: The distance from the peak within which cells vote.
        loss_weight: A factor on all losses.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        sigma: float = 0.7,
        radius: float = 2.1,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.sigma, self.radius, self.loss_weight = sigma, radius, loss_weight
        self.context = nn.Linear(in_channels, in_channels)
        self.mix = nn.Sequential(
            nn.Conv2d(in_channels, in_channels, 5, padding=2, groups=in_channels, bias=False),
            build_conv_block(in_channels, in_channels, 1),
        )
        self.out = nn.Conv2d(in_channels, 3 * out_channels, 1)
        nn.init.normal_(self.out.weight, std=0.01)

    def _predict_votes(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return (N, K, M) logits, (N, K, 2, M) votes, (2, M) centers and the grid size."""
        maps = features[-1]
        maps = maps + self.mix(maps + self.context(maps.mean(dim=(2, 3)))[..., None, None])
        height, width = maps.shape[2:]
        with torch.autocast(maps.device.type, enabled=False):
            outputs = self.out(maps.float()).reshape(
                -1, self.out.out_channels // 3, 3, height * width
            )
        cells = torch.arange(height * width, device=maps.device)
        rows = torch.div(cells, width, rounding_mode="trunc")
        centers = torch.stack([cells - rows * width, rows]) + 0.5
        return outputs[:, :, 0], centers + outputs[:, :, 1:], centers, centers[:, -1] + 0.5

    def _aggregate_votes(
        self, logits: Tensor, votes: Tensor, centers: Tensor, peak_centers: Tensor
    ) -> Tensor:
        is_outside = (centers - peak_centers[..., None]).square().sum(dim=2) > self.radius**2
        return ((logits - 1e4 * is_outside).softmax(dim=2)[:, :, None] * votes).sum(dim=3)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        logits, votes, centers, grid_size = self._predict_votes(features)
        return (
            self._aggregate_votes(logits, votes, centers, centers.T[logits.argmax(dim=2)])
            / grid_size
            - 0.5
        )

    def loss(
        self, features: Sequence[Tensor], points: Tensor, labeled: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the losses on (N, K, 2) target `points`, and the predicted points."""
        logits, votes, centers, grid_size = self._predict_votes(features)
        targets = (points + 0.5) * grid_size
        squared_distances = (centers - targets.detach()[..., None]).square().sum(dim=2)
        expected = (-squared_distances / (2 * self.sigma**2)).softmax(dim=2)
        refined = self._aggregate_votes(
            logits, votes, centers, centers.T[squared_distances.argmin(dim=2)]
        )
        terms = {
            "loss_peaks": (expected * ((expected + 1e-9).log() - logits.log_softmax(dim=2))).sum(
                dim=2
            ),
            "loss_votes": (expected * (votes - targets[..., None]).abs().sum(dim=2)).sum(dim=2) / 2,
            "loss_points": 2 * ((refined - targets).square().sum(dim=2) + 1e-6).sqrt(),
        }
        weights = self.loss_weight * labeled / labeled.sum().clamp(min=1)
        with torch.no_grad():
            predictions = self._aggregate_votes(
                logits, votes, centers, centers.T[logits.argmax(dim=2)]
            )
        return {
            name: (term * weights).sum() for name, term in terms.items()
        }, predictions / grid_size - 0.5
