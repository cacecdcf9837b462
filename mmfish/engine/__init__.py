from mmfish.engine.hooks import DrawFishHook, SafeCheckpointHook
from mmfish.engine.loops import FishTestLoop, FishTrainLoop, FishValLoop
from mmfish.engine.muon import Muon
from mmfish.engine.schedule import ProgressLR

__all__ = [
    "DrawFishHook",
    "FishTestLoop",
    "FishTrainLoop",
    "FishValLoop",
    "Muon",
    "ProgressLR",
    "SafeCheckpointHook",
]
