from mmfish.models.segmentors.dilated_unet import DilatedUNet
from mmfish.models.segmentors.fish_unet import FishUNet

__all__ = ["DilatedUNet", "FishUNet"]
