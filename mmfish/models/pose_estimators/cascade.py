"""The later stages of DeepPose (Eqs. 8 to 11), which correct each point from a window around it."""

import torch
from mmengine.model import BaseModule
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, one_hot

from mmfish.models.pose_estimators.keypoint_network import KeypointNetwork

ERROR_MOMENTUM = 0.02  # of the previous stage's error statistics; chosen empirically


class CascadeStage(BaseModule):
    """A copy of the first stage's network with its own weights. `sigma` is that of Eq. 9."""

    error_mean: Tensor
    error_variance: Tensor

    def __init__(self, network: KeypointNetwork, sigma: float) -> None:
        super().__init__()
        self.locator, self.sigma = network, sigma

    def build_head(self, num_keypoints: int, size: tuple[int, int]) -> None:
        self.size = size
        self.locator.build_head(num_keypoints, size)
        self.register_buffer("error_mean", torch.zeros(num_keypoints, 2))
        self.register_buffer("error_variance", torch.full((num_keypoints, 2), 0.05**2))

    def _compute_window_sides(self, points: Tensor) -> Tensor:
        """Return (N, 1) sigma times each fish's diameter."""
        diameters = (points[:, None] - points[:, :, None]).norm(dim=3).amax(dim=(1, 2))
        return self.sigma * diameters.clamp(min=0.1)[:, None]

    def _extract_windows(self, crops: Tensor, centers: Tensor, sides: Tensor) -> Tensor:
        scales = sides[..., None] * torch.eye(2, device=crops.device)
        maps = torch.cat([scales, 2 * centers[..., None]], dim=2)
        shape = [crops.shape[0], 3, self.size[1], self.size[0]]
        return grid_sample(
            crops, affine_grid(maps, shape, align_corners=False), align_corners=False
        )

    def forward(self, crops: Tensor, points: Tensor) -> Tensor:
        """Refine (N, K, 2) `points` in (N, 3, H, W) `crops` by Eq. 8."""
        sides, refined = self._compute_window_sides(points), []
        for index, centers in enumerate(points.unbind(dim=1)):
            features = self.locator.extract_features(self._extract_windows(crops, centers, sides))
            refined.append(centers + sides * self.locator.head(features)[:, index])
        return torch.stack(refined, dim=1)

    def loss(
        self, crops: Tensor, points: Tensor, labeled: Tensor, errors: Tensor, has_error: Tensor
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Eqs. 10 and 11: train on one keypoint per fish, displaced by simulated errors.

        `errors` are the previous stage's, of shape (N, K, 2), and valid where `has_error`. Returns
        the losses, this stage's errors, and their mask.
        """
        counts = has_error.sum(dim=0)[:, None]
        mean, variance = (
            (values * has_error[..., None]).sum(dim=0) / counts.clamp(min=1)
            for values in (errors, (errors - self.error_mean).square())
        )
        self.error_mean.lerp_(mean, ERROR_MOMENTUM * (counts > 0))
        self.error_variance.lerp_(variance, ERROR_MOMENTUM * (counts > 0))

        keypoint_indices = (torch.rand(labeled.shape, device=points.device) + labeled).argmax(dim=1)
        selected = one_hot(keypoint_indices, labeled.shape[1]).bool() & labeled
        targets = points.detach()[torch.arange(len(points)), keypoint_indices]
        shifts = self.error_variance[keypoint_indices].sqrt() * torch.randn_like(targets)
        centers, sides = (
            targets + self.error_mean[keypoint_indices] + shifts,
            self._compute_window_sides(points.detach()),
        )
        features = self.locator.extract_features(self._extract_windows(crops, centers, sides))
        expected = ((targets - centers) / sides)[:, None].expand_as(points)
        losses, _ = self.locator.head.loss(features, expected, selected)
        with torch.no_grad():
            return losses, (self.locator.head(features) - expected) * sides[..., None], selected
