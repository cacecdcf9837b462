"""The fish that a model predicts in one image, with the names needed to present them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.structures import Fish, Skeleton

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image


@dataclass(frozen=True, eq=False)
class SourceImage:
    """The image that a prediction was made on."""

    path: Path | None = None  # None for an array
    frame: int | None = None  # index in a video or a TIFF stack
    time_s: float | None = None  # since the first frame of a video
    pixels: np.ndarray | None = None  # (H, W, 3) uint8 RGB; only `iter_predictions` keeps them


class _Context:
    # Slots keep these fields out of `vars(fish)`, which holds the per-fish columns.
    __slots__ = ("skeleton", "source", "species")


@dataclass
class Predictions(Fish, _Context):
    """The arrays of `Fish` for one image. Indexing selects fish and keeps the other fields."""

    skeleton: Skeleton  # names and edges of the K keypoints
    species: tuple[str, ...]  # the names that `categories` indexes
    source: SourceImage

    def __getitem__(self, rows: Any) -> Predictions:
        return replace(self, **vars(super().__getitem__(rows)))

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per fish, with the columns of `mmfish predict`'s CSV file."""
        from mmfish.io.results.predictions import build_prediction_dataframe

        source = self.source
        image_name = None if source.path is None else str(source.path)
        return build_prediction_dataframe(
            self, self.skeleton, self.species, image_name, source.frame, source.time_s
        )

    def plot(self, image: np.ndarray | None = None) -> Image:
        """Draw the fish, and return a Pillow image, which a notebook displays.

        Args:
            image: (H, W, 3) uint8 RGB to draw on. Required if `predict` was given an array, which
                predictions do not keep.
        """
        from PIL.Image import fromarray

        from mmfish.io.media.images import read_image
        from mmfish.visualization.draw import draw_fish

        if image is None:
            image = self.source.pixels
        if image is None:
            if self.source.path is None:
                raise MmfishError("These predictions were made on an array. Pass it as image.")
            image = read_image(self.source.path)
        return fromarray(draw_fish(image, self, self.skeleton, species=self.species))
