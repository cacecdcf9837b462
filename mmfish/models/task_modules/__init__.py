from mmfish.models.task_modules.anchor_boxes import (
    AnchorBoxGenerator,
    BoxOverlapAssigner,
    NeighbourCellAssigner,
)
from mmfish.models.task_modules.anchor_generator import AnchorFishGenerator
from mmfish.models.task_modules.assigners import DistanceAssigner, PoseAssigner
from mmfish.models.task_modules.hard_negatives import HardNegativeMiner

__all__ = [
    "AnchorBoxGenerator",
    "AnchorFishGenerator",
    "BoxOverlapAssigner",
    "DistanceAssigner",
    "HardNegativeMiner",
    "NeighbourCellAssigner",
    "PoseAssigner",
]
