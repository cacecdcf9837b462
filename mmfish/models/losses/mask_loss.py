"""The loss of a mask, and of the length and width that are measured on it."""

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from mmfish.registry import MODELS


@MODELS.register_module()
class MaskLoss(nn.Module):
    """Binary cross-entropy, with two optional terms.

    Args:
        dice: The weight of the batch's Dice loss.
        extent: The weight of the cross-entropy of each row's and column's maximum. It penalizes a
            missed tail tip, which has few pixels but determines the length.
    """

    def __init__(self, dice: float = 0.0, extent: float = 0.0) -> None:
        super().__init__()
        self.dice, self.extent = dice, extent

    def forward(self, logits: Tensor, masks: Tensor) -> dict[str, Tensor]:
        """Return the named losses between (B, H, W) `logits` and `masks`."""
        losses = {"loss_mask": cross_entropy(logits, masks)}
        if self.dice:
            probabilities = logits.sigmoid()
            dice_score = (2 * (probabilities * masks).sum() + 1) / (
                probabilities.sum() + masks.sum() + 1
            )
            losses["loss_dice"] = self.dice * (1 - dice_score)
        if self.extent:
            column_loss, row_loss = (
                cross_entropy(logits.amax(axis), masks.amax(axis)) for axis in (1, 2)
            )
            losses["loss_extent"] = self.extent * (column_loss + row_loss)
        return losses
