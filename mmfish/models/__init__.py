from mmfish.models import (
    backbones,
    detectors,
    heads,
    losses,
    necks,
    pose_estimators,
    preprocessor,
    segmentors,
    task_modules,
)

__all__ = [
    "backbones",
    "detectors",
    "heads",
    "losses",
    "necks",
    "pose_estimators",
    "preprocessor",
    "segmentors",
    "task_modules",
]
