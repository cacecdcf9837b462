"""The landmarks and species that a review adds, renames and removes.

Decisions keep the name that a landmark or species had first, its stored name. Renaming and removal
are settings that apply on reading, so each takes one step for any number of frames.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.structures import Fish, LabelSet, Skeleton

Settings = dict[str, Any]  # the value of SETTINGS_KEY; its keys are part of the database format


def remove_landmarks(labels: LabelSet, settings: Settings) -> LabelSet:
    """Drop the removed landmarks, and the fish that had no other geometry."""
    skeleton, removed = labels.skeleton, settings.get("removed_landmarks", [])
    kept = [index for index, name in enumerate(skeleton.names) if name not in removed]
    if len(kept) == len(skeleton):
        return labels
    frames = []
    for frame in labels.frames:
        keypoints, visibility = frame.fish.keypoints[:, kept], frame.fish.visibility[:, kept]
        fish = replace(frame.fish, keypoints=keypoints, visibility=visibility)
        frames.append(replace(frame, fish=fish[has_geometry(fish)]))
    return replace(labels, skeleton=select_keypoints(skeleton, kept), frames=frames)


def rename_labels(labels: LabelSet, settings: Settings) -> LabelSet:
    """Replace the stored names with the current ones, and declare the set-up's head and tail."""
    names, skeleton = labels.skeleton.names, labels.skeleton
    ends = {end: settings.get(end) for end in ("head", "tail")}
    indices: dict[str, Any] = {end: names.index(n) for end, n in ends.items() if n in names}
    landmarks, species = settings.get("renamed_landmarks", {}), settings.get("renamed_species", {})
    return replace(
        labels,
        skeleton=replace(skeleton, names=tuple(landmarks.get(n, n) for n in names), **indices),
        categories=tuple(species.get(name, name) for name in labels.categories),
    )


def has_geometry(fish: Fish) -> np.ndarray:
    """Return (N,) whether each fish has a keypoint, a box or an outline."""
    return np.isfinite(compute_upright_boxes(fish)).all(axis=1)


def select_keypoints(skeleton: Skeleton, indices: list[int]) -> Skeleton:
    """Return the skeleton of the keypoints at `indices`, with the links between them."""
    remapped: dict[int | None, int] = {old: new for new, old in enumerate(indices)}
    edges, pairs = (
        tuple((remapped[a], remapped[b]) for a, b in links if a in remapped and b in remapped)
        for links in (skeleton.edges, skeleton.pairs)
    )
    names = tuple(skeleton.names[index] for index in indices)
    return Skeleton(names, edges, pairs, remapped.get(skeleton.head), remapped.get(skeleton.tail))
