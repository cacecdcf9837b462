"""Transforms ground truth fish into the coordinates of a crop or a patch."""

import numpy as np

from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.geometry.points import to_complex, to_xy
from mmfish.shape import ShapeModel, SimilarityTransform
from mmfish.shape.transforms import fit_similarity_transforms
from mmfish.structures import VISIBLE


def build_keypoint_targets(
    example: TrainingFrame,
    rows: np.ndarray,
    transforms: SimilarityTransform,
    shape: ShapeModel,
    stretch: float = 1,
) -> dict[str, np.ndarray]:
    """Return the fields of `KeypointTargets`, except `images`, for the fish at `rows`.

    Each fish is in the body frame of its transform, with y multiplied by `stretch`.
    """
    points = transforms.to_body(to_complex(example.imputed_keypoints[rows]), shape.flip_indices)
    points.imag *= stretch
    steps = transforms.to_body(transforms.centers[:, None] + (1, 1j), np.arange(2))
    visibility = example.fish.visibility[rows]
    visibility = np.where(
        transforms.mirrored[:, None], visibility[:, shape.flip_indices], visibility
    )
    pose = fit_similarity_transforms(np.where(visibility > 0, points, np.nan), shape.reflections)[0]
    # The fitted size of a permuted label is near zero, and the losses divide by it.
    min_sizes = np.ptp(to_xy(points), axis=1).max(axis=1) / 2
    float_fields = {
        "keypoints": to_xy(points),
        "centers": to_xy(pose.centers),
        "angles": np.angle(pose.axes),
        "sizes": np.maximum(np.abs(pose.axes), min_sizes),
        "pixel_steps": to_xy(steps),
    }
    return {name: values.astype(np.float32) for name, values in float_fields.items()} | {
        "labeled": visibility > 0,
        "visible": visibility == VISIBLE,
        "mirrored": pose.mirrored,
        "categories": example.fish.categories[rows].astype(np.int64),
    }
