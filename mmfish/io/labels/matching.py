"""Aligns the keypoint order and the species of label sets and models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from mmfish.errors import MmfishError
from mmfish.structures import UNLABELED, LabelSet, Skeleton


def match_skeleton(labels: LabelSet, skeleton: Skeleton, by_name: bool = False) -> LabelSet:
    """Return `labels` with its keypoints in the order of `skeleton`.

    Keypoints are matched by name, or by index if either side is unnamed and `by_name` is false.
    """
    own = labels.skeleton
    is_unnamed = not by_name and Skeleton.create_unnamed(len(own)).names in (
        own.names,
        skeleton.names,
    )
    if own.names == skeleton.names or (is_unnamed and len(own) == len(skeleton)):
        return replace(labels, skeleton=skeleton)
    expected = {name.casefold() for name in skeleton.names}
    are_both_unnamed = is_unnamed and skeleton.names == Skeleton.create_unnamed(len(skeleton)).names
    if (are_both_unnamed and len(own)) or not expected >= {name.casefold() for name in own.names}:
        raise MmfishError(
            f"{labels.source} has {len(own)} points ({', '.join(own.names)}), but "
            f"{len(skeleton)} are expected ({', '.join(skeleton.names)})."
        )
    columns = [skeleton.get_index(name) for name in own.names]
    frames = []
    for frame in labels.frames:
        keypoints = np.full((len(frame.fish), len(skeleton), 2), np.nan)
        visibility = np.full(keypoints.shape[:2], UNLABELED)
        keypoints[:, columns], visibility[:, columns] = frame.fish.keypoints, frame.fish.visibility
        fish = replace(frame.fish, keypoints=keypoints, visibility=visibility)
        frames.append(replace(frame, fish=fish))
    return replace(labels, skeleton=skeleton, frames=frames)


def unify_label_sets(label_sets: Sequence[LabelSet]) -> list[LabelSet]:
    """Give all sets the skeleton of the first and the union of their species.

    If the first set's keypoints are unnamed, it takes the names of another. No species is renamed.
    """
    skeleton = label_sets[0].skeleton
    for labels in label_sets[1:]:
        if skeleton == Skeleton.create_unnamed(len(labels.skeleton)):
            skeleton = labels.skeleton
    names = tuple(dict.fromkeys(name for labels in label_sets for name in labels.categories))
    return [reindex_categories(match_skeleton(labels, skeleton), names) for labels in label_sets]


def match_sets(train: LabelSet, val: LabelSet) -> tuple[LabelSet, LabelSet]:
    """Unify two sets for training or scoring.

    If each has one category and either is the generic "fish", both get the category of `train`.
    """
    names = {name.casefold() for name in train.categories + val.categories}
    if len(train.categories) == len(val.categories) == 1 and len(names - {"fish"}) <= 1:
        val = replace(val, categories=train.categories)
    train, val = unify_label_sets([train, val])
    return train, val


def reindex_categories(labels: LabelSet, names: tuple[str, ...]) -> LabelSet:
    """Re-index the species of `labels` into `names`, which must contain all of them."""
    if labels.categories == names:
        return labels
    own_ids = dict(zip(labels.categories, labels.category_ids, strict=True))
    unused_ids = count(max(labels.category_ids) + 1)
    ids = tuple(own_ids[name] if name in own_ids else next(unused_ids) for name in names)
    indices = np.array([names.index(name) for name in labels.categories])
    frames = [
        replace(frame, fish=replace(frame.fish, categories=indices[frame.fish.categories]))
        for frame in labels.frames
    ]
    return replace(labels, frames=frames, categories=names, category_ids=ids)
