"""Selects each clip's predictor: background subtraction, zero-shot models or a trained model."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from mmfish.autolabel.background import NoBackgroundError, fit_background, preprocess_frame
from mmfish.autolabel.clips import MIN_CLIP_FRAMES, Clip
from mmfish.autolabel.features import SKELETON, create_outlined_fish
from mmfish.autolabel.subtraction import measure_tails, subtract_background
from mmfish.errors import MmfishError
from mmfish.extras import require_modules
from mmfish.inference.loading import load_model
from mmfish.inference.model import Model, Task
from mmfish.structures import Fish, Frame, LabelSet

logger = logging.getLogger(__name__)

Route = Literal["auto", "background", "zero-shot", "boxes"]
Predictor = Callable[[np.ndarray], Fish | None]  # None for a frame that it cannot label

DEFAULT_DETECTOR, DEFAULT_SEGMENTER = "google/owlvit-base-patch32", "facebook/sam2.1-hiera-tiny"
_BACKGROUND_FRAME_COUNT = 24  # frames from which a background is estimated; chosen empirically


@dataclass
class RouteSelector:
    """The settings of `label` that determine the predictor of each clip."""

    route: Route
    model: str | Path | None
    prompt: str
    detector: str
    segmenter: str
    min_score: float | None
    load_zero_shot: Callable[[], Predictor]  # injected, since it imports torch

    def __post_init__(self) -> None:
        if self.route not in get_args(Route):
            routes = ", ".join(get_args(Route))
            raise MmfishError(f"route must be one of {routes}, not {self.route!r}.")
        if self.model is not None and self.route != "auto":
            raise MmfishError("Pass either model (--model) or route (--route), not both.")
        if not self.prompt.strip():
            raise MmfishError("prompt (--prompt) is empty. Name the object, such as 'fish'.")
        self._model: Model | None = None if self.model is None else load_model(self.model)
        self._zero_shot: Predictor | None = None

    def get_job_settings(self) -> dict[str, Any]:
        """Return the settings that must be unchanged for a run to resume."""
        names = ("route", "prompt", "detector", "segmenter", "min_score")
        checksums = self._model and self._model.directory.checksums
        return {"model": checksums, **{name: getattr(self, name) for name in names}}

    def get_provenance(self, used_routes: Collection[str]) -> dict[str, str]:
        """Return the names of the models that made the labels."""
        if "zero-shot" in used_routes:
            return {"prompt": self.prompt, "detector": self.detector, "segmenter": self.segmenter}
        return {} if self.model is None else {"model": Path(self.model).resolve().name}

    def create_label_set(self, source: Path, frames: list[Frame]) -> LabelSet:
        """Combine `frames` with the trained model's skeleton and species, or the default ones."""
        if (model := self._model) is None:
            return LabelSet(source, SKELETON, frames)
        skeleton = model.skeleton if len(model.skeleton) else SKELETON
        return LabelSet(source, skeleton, frames, model.species, model.category_ids)

    def select_predictor(self, clip: Clip) -> tuple[str, Predictor]:
        """Return the name of the route for `clip`, and its predictor."""
        if self._model:
            return "model", partial(_predict_with_model, self._model, self.min_score)
        if self.route == "zero-shot":
            return "zero-shot", self._get_zero_shot("The zero-shot route")
        try:
            count = _BACKGROUND_FRAME_COUNT if len(clip) >= MIN_CLIP_FRAMES else 0
            frames = [preprocess_frame(pixels) for pixels in clip.sample_frames(count)]
            if len(frames) < MIN_CLIP_FRAMES:
                raise NoBackgroundError(
                    f"there are fewer than {MIN_CLIP_FRAMES} frames of one size"
                )
            background = fit_background(frames)
        except NoBackgroundError as error:
            reason = f"{clip.name}: {error}, so the background cannot be subtracted"
            if self.route == "background":
                raise MmfishError(f"{reason}.") from None
            predictor = self._get_zero_shot(f"{reason}. The zero-shot route")
            if len(clip) >= MIN_CLIP_FRAMES:
                logger.info("%s: using zero-shot models", reason)
            return "zero-shot", predictor
        logger.info("%s: the camera is fixed, so the background is subtracted", clip.name)
        tail = measure_tails(background, frames[::3])
        return "background", partial(subtract_background, background, tail=tail)

    def _get_zero_shot(self, purpose: str) -> Predictor:
        if self._zero_shot is None:
            require_modules(purpose, ("torch", "torchvision", "transformers"), "label")
            self._zero_shot = self.load_zero_shot()
        return self._zero_shot


def _predict_with_model(model: Model, min_score: float | None, pixels: np.ndarray) -> Fish:
    fish = model.predict_fish(pixels, min_score)
    if len(model.skeleton):
        return fish
    if model.task is not Task.MASKS:
        raise MmfishError(f"{model.directory.path} predicts neither keypoints nor outlines.")
    return create_outlined_fish([outline[0] for outline in fish.outlines], fish.scores)
