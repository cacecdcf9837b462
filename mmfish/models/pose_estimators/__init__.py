from mmfish.models.pose_estimators.anchor_fish import AnchorFish
from mmfish.models.pose_estimators.top_down import TopDownFish

__all__ = ["AnchorFish", "TopDownFish"]
