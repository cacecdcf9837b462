"""Losses on anchor scores. `logits`, `positive`, `quality` and `is_valid` have one shape."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mmfish.models.losses.keypoint_losses import WeightedLoss
from mmfish.registry import MODELS


@MODELS.register_module()
class SoftmaxScoreLoss(WeightedLoss):
    """Eqs. 5 and 6, on the difference between the fish and background logits."""

    def forward(
        self, logits: Tensor, positive: Tensor, quality: Tensor, is_valid: Tensor
    ) -> Tensor:
        terms = binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        return self.loss_weight * (terms * is_valid).sum() / is_valid.sum().clamp(min=1)


@MODELS.register_module()
class QualityScoreLoss(WeightedLoss):
    """Quality focal loss: the score's target is the OKS or IoU of the prediction.

    Args:
        loss_weight: A factor on the loss.
        focus: The focal exponent, which reduces the weight of accurate scores.
    """

    def __init__(self, loss_weight: float = 1.0, focus: float = 2.0) -> None:
        super().__init__(loss_weight)
        self.focus = focus

    def forward(
        self, logits: Tensor, positive: Tensor, quality: Tensor, is_valid: Tensor
    ) -> Tensor:
        terms = binary_cross_entropy_with_logits(logits, quality, reduction="none")
        if self.focus:
            terms = terms * (logits.sigmoid() - quality).abs().pow(self.focus)
        return self.loss_weight * (terms * is_valid).sum() / positive.sum().clamp(min=1)
