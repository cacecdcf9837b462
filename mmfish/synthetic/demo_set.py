"""Writes rendered fish as a labeled data set."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from mmfish.io.media.images import write_image
from mmfish.structures import Frame, LabelSet
from mmfish.synthetic.anatomy import ANATOMIES, View
from mmfish.synthetic.placement import render_scene

# Every n-th image has no fish, to provide negative examples.
_EMPTY_IMAGE_INTERVAL = 20


def write_demo_set(
    output_directory: Path, view: View = "side", train: int = 120, val: int = 30, seed: int = 0
) -> tuple[Path, Path]:
    """Write rendered images and their COCO labels.

    Args:
        output_directory: Receives `train/`, `val/`, `train.json` and `val.json`.
        view: "side" or "top".
        train: The number of training images.
        val: The number of validation images.
        seed: Determines the output.

    Returns:
        The paths of `train.json` and `val.json`.
    """
    return (
        _write_split(output_directory, "train", train, view, np.random.default_rng([seed, 0])),
        _write_split(output_directory, "val", val, view, np.random.default_rng([seed, 1])),
    )


def _write_split(
    output_directory: Path, split: str, image_count: int, view: View, rng: np.random.Generator
) -> Path:
    from mmfish.io.labels import write_labels

    (output_directory / split).mkdir(parents=True, exist_ok=True)
    frames = []
    for number in range(1, image_count + 1):
        fish_count = int(rng.integers(3, 8)) if number % _EMPTY_IMAGE_INTERVAL else 0
        scene = render_scene(view=view, count=fish_count, seed=int(rng.integers(2**63)))
        image_path = output_directory / split / f"{number:04d}.jpg"
        write_image(image_path, scene.pixels)
        frames.append(Frame(image_path, *scene.size, scene.fish, id=number))
    labels_path = output_directory / f"{split}.json"
    write_labels(LabelSet(labels_path, ANATOMIES[view].skeleton, frames), labels_path, "coco")
    return labels_path
