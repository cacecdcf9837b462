"""Fish as upright boxes, sampled so that rare species are seen more often."""

from functools import cached_property
from typing import Any

import numpy as np

from mmfish.datasets.box_dataset import FishBoxDataset
from mmfish.registry import DATASETS
from mmfish.structures import Fish


@DATASETS.register_module()
class UprightBoxDataset(FishBoxDataset):
    """Training samples are drawn at random, whatever the index.

    Args:
        balance: A fish's sampling weight is the count of its species to the power of `-balance`.
            0 keeps the frequencies of the labels, and 1 makes all species equally frequent.
        background_probability: The fraction of the samples that are of any frame with equal
            probability, and not placed on a fish.
        options: The arguments of `FishBoxDataset`.
    """

    def __init__(
        self, balance: float = 0.5, background_probability: float = 0.35, **options: Any
    ) -> None:
        super().__init__(**options)
        self.balance, self.background_probability = balance, background_probability

    @cached_property
    def _species_weights(self) -> np.ndarray:
        """(C + 1,) weights, 1 for the commonest species. The last is for unknown species."""
        categories = self.labels.concatenate_fish().categories
        counts = np.bincount(categories[categories >= 0], minlength=len(self.labels.categories))
        counts = counts.clip(min=1)
        return np.append((counts.max() / counts) ** self.balance, 1.0)

    def _get_fish_weights(self, fish: Fish) -> np.ndarray:
        return np.where(fish.crowd, 0.0, self._species_weights[fish.categories.clip(min=-1)])

    @cached_property
    def _cumulative_frame_weights(self) -> np.ndarray:
        """A crop shows several fish of a school, so a frame's weight is sublinear in its count."""
        weights = [self._get_fish_weights(frame.fish) for frame in self.labels.frames]
        return np.cumsum([max(row.sum() / max(len(row), 1) ** 0.5, 1.0) for row in weights])

    def __getitem__(self, index: int) -> Any:
        if self.split == "val":
            return super().__getitem__(index)
        if np.random.random() < self.background_probability:
            example = self._get_readable_example(np.random.randint(len(self)))
            fish_weights = np.zeros(len(example.fish))
        else:
            weights = self._cumulative_frame_weights
            index = int(weights.searchsorted(np.random.random() * weights[-1]))
            example = self._get_readable_example(index)
            fish_weights = self._get_fish_weights(example.fish)
        return self.pipeline(
            {"example": example, "prior": self.prior, "fish_weights": fish_weights}
        )
