from mmfish.models.losses.keypoint_losses import (
    EncodedKeypointLoss,
    EncodedWingLoss,
    KeypointDistanceLoss,
    ShapeVariationLoss,
)
from mmfish.models.losses.mask_loss import MaskLoss
from mmfish.models.losses.score_losses import QualityScoreLoss, SoftmaxScoreLoss

__all__ = [
    "EncodedKeypointLoss",
    "EncodedWingLoss",
    "KeypointDistanceLoss",
    "MaskLoss",
    "QualityScoreLoss",
    "ShapeVariationLoss",
    "SoftmaxScoreLoss",
]
