"""The data model that readers, models and commands share."""

from mmfish.structures.fish import HIDDEN, UNLABELED, VISIBLE, Fish
from mmfish.structures.labels import UNKNOWN_SPECIES, Frame, LabelSet, sample_evenly
from mmfish.structures.problem import Problem
from mmfish.structures.skeleton import Skeleton

__all__ = [
    "HIDDEN",
    "UNKNOWN_SPECIES",
    "UNLABELED",
    "VISIBLE",
    "Fish",
    "Frame",
    "LabelSet",
    "Problem",
    "Skeleton",
    "sample_evenly",
]
