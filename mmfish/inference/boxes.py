"""Exported detectors of rotated and of upright boxes."""

import msgspec
import numpy as np

from mmfish.inference.backends.graph import Runtime
from mmfish.inference.box_predictor import BoxPredictor, BoxSettings
from mmfish.inference.model import Model, Task
from mmfish.inference.model_directory import ModelDirectory
from mmfish.inference.upright_box_predictor import UprightBoxPredictor, UprightBoxSettings
from mmfish.shape.box_stats import BoxDatasetStats
from mmfish.shape.keypoint_stats import MAX_SCALE
from mmfish.structures import Fish


class _RotatedSettings(msgspec.Struct):
    prior: BoxDatasetStats
    finder: BoxSettings


class _UprightSettings(msgspec.Struct):
    prior: BoxDatasetStats
    predictor: UprightBoxSettings


class BoxModel(Model):
    task = Task.BOXES
    predictor: BoxPredictor | UprightBoxPredictor

    def __init__(self, directory: ModelDirectory) -> None:
        super().__init__(directory)
        self.prior = prior = BoxDatasetStats.from_dict(directory.settings["prior"])
        self.median_size = prior.size
        self.species, self.category_ids = tuple(prior.categories), tuple(prior.category_ids)

    def detect_fish(
        self,
        image: np.ndarray,
        min_score: float,
        fish_size: float | None,
        regions: np.ndarray | None = None,
    ) -> Fish:
        scale = fish_size and min(self.prior.scale * self.prior.size / fish_size, MAX_SCALE)
        return self.predictor(image, min_score, scale, regions)


class RotatedBoxModel(BoxModel):
    def __init__(self, directory: ModelDirectory, runtime: Runtime) -> None:
        settings = directory.parse_settings(_RotatedSettings)
        super().__init__(directory)
        detector = self.load_graph("detector.onnx", runtime)
        self.predictor = BoxPredictor(self.prior, settings.finder, detector)


class UprightBoxModel(BoxModel):
    def __init__(self, directory: ModelDirectory, runtime: Runtime) -> None:
        settings = directory.parse_settings(_UprightSettings)
        super().__init__(directory)
        detector = self.load_graph("detector.onnx", runtime)
        refiner = self.load_graph("refiner.onnx", runtime)
        self.predictor = UprightBoxPredictor(self.prior, settings.predictor, detector, refiner)
