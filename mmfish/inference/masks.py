"""An exported mask model."""

import msgspec
import numpy as np

from mmfish.inference.backends.graph import Runtime
from mmfish.inference.mask_predictor import MaskDatasetStats, MaskPredictor
from mmfish.inference.model import Model, Task
from mmfish.inference.model_directory import ModelDirectory
from mmfish.structures import Fish


class _Settings(msgspec.Struct):
    prior: MaskDatasetStats
    patch_size: tuple[int, int] | None


class MaskModel(Model):
    task = Task.MASKS

    def __init__(self, directory: ModelDirectory, runtime: Runtime) -> None:
        super().__init__(directory)
        settings = directory.parse_settings(_Settings)
        species, category_id = settings.prior.get_category()
        self.species, self.category_ids = (species,), (category_id,)
        network = self.load_graph("segmentor.onnx", runtime)
        self.predictor = MaskPredictor(settings.prior, settings.patch_size, network)

    def detect_fish(self, image: np.ndarray, min_score: float, fish_size: float | None) -> Fish:
        return self.predictor(image, min_score, fish_size)
