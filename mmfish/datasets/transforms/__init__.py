from mmfish.datasets.transforms.boxes import (
    CleanUpImage,
    DetectionAugmentation,
    PackBoxInputs,
    RandomBoxCrop,
)
from mmfish.datasets.transforms.clutter import (
    FillBlankBackground,
    RandomClutter,
    RandomKeypointClutter,
    RandomMaskClutter,
)
from mmfish.datasets.transforms.color import ColorJitter
from mmfish.datasets.transforms.crops import RandomFishCrop
from mmfish.datasets.transforms.masks import (
    PackMaskInputs,
    RandomContrast,
    RandomMaskCrop,
    RandomWarp,
    ResizeLongSide,
)
from mmfish.datasets.transforms.occlusion import RandomOcclusion
from mmfish.datasets.transforms.packing import PackFishInputs
from mmfish.datasets.transforms.pasting import RandomBoxPaste
from mmfish.datasets.transforms.patches import RandomFishPatches
from mmfish.datasets.transforms.topdown import RandomTopDownCrops
from mmfish.datasets.transforms.upright_boxes import RandomUprightCrop

__all__ = [
    "CleanUpImage",
    "ColorJitter",
    "DetectionAugmentation",
    "FillBlankBackground",
    "PackBoxInputs",
    "PackFishInputs",
    "PackMaskInputs",
    "RandomBoxCrop",
    "RandomBoxPaste",
    "RandomClutter",
    "RandomContrast",
    "RandomFishCrop",
    "RandomFishPatches",
    "RandomKeypointClutter",
    "RandomMaskClutter",
    "RandomMaskCrop",
    "RandomOcclusion",
    "RandomTopDownCrops",
    "RandomUprightCrop",
    "RandomWarp",
    "ResizeLongSide",
]
