from mmfish.models.backbones.alexnet import DeepPoseAlexNet
from mmfish.models.backbones.timm_backbone import TimmBackbone

__all__ = ["DeepPoseAlexNet", "TimmBackbone"]
