"""Maps the categories of a label set to the classes of a model, when some species are unknown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmfish.structures import UNKNOWN_SPECIES, LabelSet

# In `Fish.categories`: the fish has no species loss, and a prediction of any species matches it.
UNKNOWN_CATEGORY = -1


def select_classes(labels: LabelSet) -> LabelSet:
    """Return training `labels` with only the categories that a model learns.

    Fish of any other category get `UNKNOWN_CATEGORY`. Unknown species are not a class, unless
    they occur beside fewer than two named species: a model that had seen only cod would call
    every fish a cod, so its only class is then the unknown one.
    """
    unknown = labels.unknown_categories
    fish = labels.concatenate_fish()
    present = set(fish.categories[~fish.crowd].tolist())
    if present.intersection(unknown) and len(present.difference(unknown)) < 2:
        return _keep_categories(labels, unknown[:1])
    return _keep_categories(labels, _list_named_categories(labels))


def move_unknown_last(labels: LabelSet) -> LabelSet:
    """Reorder the categories so that named species have the indices of `select_classes`."""
    return _keep_categories(labels, [*_list_named_categories(labels), *labels.unknown_categories])


def mark_unknown_species(labels: LabelSet, model_species: Sequence[str] = ()) -> LabelSet:
    """Set `UNKNOWN_CATEGORY` on fish of unknown species, and keep all other indices.

    Args:
        labels: Validation labels.
        model_species: A model's classes. If it predicts no species, every fish gets its one class.
    """
    indices = np.arange(len(labels.categories))
    indices[list(labels.unknown_categories)] = UNKNOWN_CATEGORY
    if [name.casefold() for name in model_species] == [UNKNOWN_SPECIES]:
        indices[:] = 0
    return _map_categories(labels, indices)


def _list_named_categories(labels: LabelSet) -> list[int]:
    unknown = labels.unknown_categories
    return [index for index in range(len(labels.categories)) if index not in unknown]


def _keep_categories(labels: LabelSet, kept: Sequence[int]) -> LabelSet:
    indices = np.full(len(labels.categories), UNKNOWN_CATEGORY)
    indices[list(kept)] = range(len(kept))
    return replace(
        _map_categories(labels, indices),
        categories=tuple(labels.categories[index] for index in kept),
        category_ids=tuple(labels.category_ids[index] for index in kept),
    )


def _map_categories(labels: LabelSet, indices: np.ndarray) -> LabelSet:
    if (indices == np.arange(len(indices))).all():
        return labels
    frames = [
        replace(frame, fish=replace(frame.fish, categories=indices[frame.fish.categories]))
        for frame in labels.frames
    ]
    return replace(labels, frames=frames)
