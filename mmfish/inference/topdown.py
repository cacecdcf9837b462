"""Exported top-down models."""

from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from mmfish.inference.backends.graph import Runtime
from mmfish.inference.keypoints import KeypointModel
from mmfish.inference.model import Model
from mmfish.inference.model_directory import ModelDirectory
from mmfish.inference.topdown_predictor import CropPredictor, TopDownPredictor, TopDownSettings
from mmfish.structures import Fish


class _Settings(msgspec.Struct):
    finder: TopDownSettings


class CropModel(KeypointModel):
    """Predicts the keypoints of an image that is a crop of one fish."""

    takes_crops = True

    def __init__(self, directory: ModelDirectory, runtime: Runtime) -> None:
        super().__init__(directory)
        settings = directory.parse_settings(_Settings).finder
        network = self.load_graph("pose.onnx", runtime)
        self.predictor = CropPredictor(self.prior, settings, network)

    def detect_fish(self, image: np.ndarray, min_score: float, fish_size: float | None) -> Fish:
        return self.predictor(image, min_score)


class TopDownModel(KeypointModel):
    """Predicts keypoints in a crop around each detection of `first_stage`, which is any model."""

    def __init__(self, directory: ModelDirectory, runtime: Runtime, first_stage: Model) -> None:
        super().__init__(directory)
        settings = directory.parse_settings(_Settings).finder
        network = self.load_graph("pose.onnx", runtime)
        self.predictor = TopDownPredictor(self.prior, settings, network)
        self.first_stage, self.median_size = first_stage, first_stage.median_size
        self.body_length_ratio = first_stage.body_length_ratio
        self.graphs |= first_stage.graphs

    def detect_fish(
        self, image: np.ndarray, min_score: float, fish_size: float | None, **options: Any
    ) -> Fish:
        """`options` go to the first stage."""
        predictor, crops = self.predictor, self.predictor.crops
        if fish_size and crops.kind == "fixed":  # the other kinds scale with each detection
            side = crops.window[0] * fish_size / self.prior.size
            prior = replace(self.prior, crops=replace(crops, window=(side, side)))
            predictor = replace(predictor, prior=prior)
        detector = partial(self.first_stage.detect_fish, fish_size=fish_size, **options)
        return predictor(image, min_score, detector)
