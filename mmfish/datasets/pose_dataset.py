"""Adapts MMPose's datasets and pipelines to mmfish's models. It does not import MMPose."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.datasets.fish_dataset import build_training_frame
from mmfish.datasets.transforms import PackFishInputs, RandomFishPatches
from mmfish.datasets.transforms.crops import build_crop_targets
from mmfish.errors import MmfishError
from mmfish.geometry.points import compute_spans
from mmfish.shape import SimilarityTransform
from mmfish.shape.keypoint_stats import KeypointDatasetStats, compute_keypoint_stats
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

SCALE_SAMPLE_COUNT = 64  # pipeline outputs from which the scale is estimated; chosen empirically


def _read_fish(fields: Any) -> Fish:
    """Convert MMPose's data info or `gt_instances`, preferring transformed keypoints."""
    keypoints = fields.get("transformed_keypoints", fields.get("keypoints"))[..., :2]
    is_labeled = np.atleast_3d(fields.get("keypoints_visible"))[..., :1] > 0
    return Fish.create(np.where(is_labeled, keypoints, np.nan))


def compute_pose_dataset_stats(dataset: Any) -> KeypointDatasetStats:
    """Compute the statistics of an MMPose dataset, in top-down or bottom-up mode.

    The shape model is fitted to the annotations. The scale is the median factor by which the
    pipeline resizes a fish, so an exported model resizes images as training did.
    """
    metainfo = dataset.metainfo
    if "keypoint_id2name" not in metainfo:
        raise MmfishError(
            f"{type(dataset).__name__} is not a keypoint dataset of mmfish or MMPose."
        )
    names = tuple(name for _, name in sorted(metainfo["keypoint_id2name"].items()))
    pairs = tuple(pair for pair in enumerate(metainfo["flip_indices"]) if pair[0] < pair[1])
    infos = map(dataset.get_data_info, range(len(dataset)))
    frames = [
        Frame(Path(info["img_path"]), 0, 0, _read_fish(info), index)
        for index, info in enumerate(infos)
    ]
    labels = LabelSet(Path(getattr(dataset, "ann_file", "")), Skeleton(names, pairs=pairs), frames)
    prior = compute_keypoint_stats(labels)

    indices = np.linspace(0, len(dataset) - 1, SCALE_SAMPLE_COUNT).astype(int).tolist()
    samples = [dataset[index]["data_samples"] for index in indices]
    keypoints = Fish.concatenate([_read_fish(sample.gt_instances) for sample in samples]).keypoints
    keypoints = keypoints[compute_spans(keypoints) > 0]
    if not len(keypoints):
        raise MmfishError(f"The pipeline of {labels.source} leaves no fish with two keypoints.")
    size = float(np.median(np.abs(prior.shape.fit_transforms(keypoints).axes)))
    return replace(prior, scale=size / prior.size)


class ConvertPoseSample:
    """Converts the output of MMPose's `PackPoseInputs` to that of `PackFishInputs`.

    Args:
        prior: From `compute_pose_dataset_stats`.
        patch_size: The input size of the model's refinement stage, if it has one.
    """

    def __init__(self, prior: KeypointDatasetStats, patch_size: tuple[int, int] | None) -> None:
        # The pipeline has resized the image already.
        size, largest = prior.size * prior.scale, prior.largest * prior.scale
        self.prior = replace(prior, size=size, largest=largest, scale=1.0)
        self.extract_patches = RandomFishPatches(patch_size) if patch_size else None

    def __call__(self, packed: dict[str, Any]) -> dict[str, Any]:
        pixels = packed["inputs"].flip(0).permute(1, 2, 0).contiguous().numpy()
        fish = _read_fish(packed["data_samples"].gt_instances)
        frame = build_training_frame(pixels, fish, self.prior, drop_outliers=False)
        center = np.array([complex(*frame.size) / 2])
        identity = SimilarityTransform(center, np.ones(1, complex), np.zeros(1, bool))
        targets = build_crop_targets(frame, self.prior, identity, frame.size)
        results = {"img": pixels, "example": frame, "prior": self.prior, "crop": targets}
        if self.extract_patches:
            results = self.extract_patches(results)
        # The pipeline's rotation is unknown here, so no label offset can be learned.
        for name in results.keys() & {"crop", "patches"}:
            results[name]["fish"]["pixel_steps"][...] = 0
        return PackFishInputs()(results)
