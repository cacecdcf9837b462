from mmfish.models.heads.anchor_fish_head import AnchorFishHead
from mmfish.models.heads.centroid_head import CentroidHead
from mmfish.models.heads.pca_regression_head import PCARegressionHead
from mmfish.models.heads.peak_head import PeakHead
from mmfish.models.heads.rotated_heads import RotatedCenterHead, RotatedYOLOHead
from mmfish.models.heads.second_look_head import SecondLookHead
from mmfish.models.heads.upright_box_heads import BoxProposalHead, BoxRefinementHead
from mmfish.models.heads.voting_head import VotingRefinementHead

__all__ = [
    "AnchorFishHead",
    "BoxProposalHead",
    "BoxRefinementHead",
    "CentroidHead",
    "PCARegressionHead",
    "PeakHead",
    "RotatedCenterHead",
    "RotatedYOLOHead",
    "SecondLookHead",
    "VotingRefinementHead",
]
