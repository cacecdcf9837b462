"""Exported keypoint models."""

from typing import Any

import msgspec
import numpy as np

from mmfish.inference.backends.graph import Runtime
from mmfish.inference.keypoint_predictor import KeypointPredictor, KeypointSettings
from mmfish.inference.model import Model, Task
from mmfish.inference.model_directory import ModelDirectory
from mmfish.shape.keypoint_stats import MAX_SCALE, KeypointDatasetStats
from mmfish.structures import Fish


class _PriorHeader(msgspec.Struct):
    shape: dict[str, Any]


class _BaseSettings(msgspec.Struct):
    prior: _PriorHeader


class _AnchorFishSettings(msgspec.Struct):
    finder: KeypointSettings


class KeypointModel(Model):
    """Base class of the models that predict keypoints."""

    task = Task.KEYPOINTS

    def __init__(self, directory: ModelDirectory) -> None:
        super().__init__(directory)
        directory.parse_settings(_BaseSettings)
        self.prior = prior = KeypointDatasetStats.from_dict(directory.settings["prior"])
        self.shape, self.skeleton = prior.shape, prior.skeleton
        self.species, self.category_ids = prior.categories, prior.category_ids


class AnchorFishModel(KeypointModel):
    """A dense detector of anchor fish, with an optional refinement stage."""

    def __init__(self, directory: ModelDirectory, runtime: Runtime) -> None:
        super().__init__(directory)
        settings = directory.parse_settings(_AnchorFishSettings).finder
        detector, refiner = self.load_graph("detector.onnx", runtime), None
        if settings.patch_size:
            refiner = self.load_graph("second_look.onnx", runtime)
        self.median_size, self.body_length_ratio = self.prior.size, self.prior.body_length_ratio
        self.predictor = KeypointPredictor(self.prior, settings, detector, refiner)

    def detect_fish(
        self,
        image: np.ndarray,
        min_score: float,
        fish_size: float | None,
        regions: np.ndarray | None = None,
    ) -> Fish:
        scale = fish_size and min(self.prior.scale * self.prior.size / fish_size, MAX_SCALE)
        return self.predictor(image, min_score, scale, regions)

    def propagate_fish(self, image: np.ndarray, previous: Fish, min_score: float) -> Fish | None:
        if self.predictor.second_look is None or not len(previous):
            return None
        return self.predictor.propagate_fish(image, previous, min_score)
