from mmfish.datasets import transforms
from mmfish.datasets.box_dataset import FishBoxDataset
from mmfish.datasets.fish_dataset import FishDataset
from mmfish.datasets.mask_dataset import FishMaskDataset
from mmfish.datasets.upright_box_dataset import UprightBoxDataset

__all__ = ["FishBoxDataset", "FishDataset", "FishMaskDataset", "UprightBoxDataset", "transforms"]
