"""Losses on the P positive anchors. Each is a mean over them, and 0 when there are none."""

from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from mmfish.registry import MODELS


class WeightedLoss(nn.Module):
    """A loss that is multiplied by `loss_weight`."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def average_over_anchors(self, terms: Tensor) -> Tensor:
        return self.loss_weight * terms.sum() / max(len(terms), 1)


@MODELS.register_module()
class EncodedKeypointLoss(WeightedLoss):
    """Eq. 7: smooth L1 between (P, D) codes and their targets, summed over the components."""

    def forward(self, codes: Tensor, targets: Tensor) -> Tensor:
        return self.average_over_anchors(smooth_l1_loss(codes, targets, reduction="none"))


@MODELS.register_module()
class EncodedWingLoss(WeightedLoss):
    """Wing loss (Feng et al., 2018) between (P, D) codes and their targets.

    Args:
        loss_weight: A factor on the loss.
        width: The error up to which the loss is logarithmic. Beyond it the loss is linear.
        curvature: The paper's epsilon.
    """

    def __init__(self, loss_weight: float = 1.0, width: float = 10, curvature: float = 2) -> None:
        super().__init__(loss_weight)
        self.width, self.curvature = width, curvature

    def forward(self, codes: Tensor, targets: Tensor) -> Tensor:
        errors = (codes - targets).abs()
        near = errors.clamp(max=self.width)
        return self.average_over_anchors(
            self.width * (near / self.curvature).log1p() + errors - near
        )


@MODELS.register_module()
class ShapeVariationLoss(WeightedLoss):
    """Eq. 8: the sum of (P, C) absolute coefficients over their (C,) standard deviations."""

    def forward(self, coefficients: Tensor, deviations: Tensor) -> Tensor:
        return self.average_over_anchors(coefficients.abs() / deviations)


@MODELS.register_module()
class KeypointDistanceLoss(WeightedLoss):
    """The mean error of the labeled keypoints, divided by the fish's size."""

    def forward(self, points: Tensor, targets: Tensor, labeled: Tensor, sizes: Tensor) -> Tensor:
        """Take (P, K, 2) `points` and `targets`, a (P, K) mask and (P,) `sizes`."""
        distances = (points - targets).norm(dim=-1) / sizes[:, None]
        return self.average_over_anchors((distances * labeled).sum(dim=1) / labeled.sum(dim=1))
