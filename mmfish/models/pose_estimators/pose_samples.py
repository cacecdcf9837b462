"""Prediction on the data samples of MMPose's own pipelines."""

from typing import Any

import numpy as np
from mmengine.structures import InstanceData
from torch import Tensor

from mmfish.inference.keypoint_predictor import MIN_SCORE, KeypointPredictor


def predict_pose_sample(predictor: KeypointPredictor, image: Tensor, sample: Any) -> InstanceData:
    """Detect fish in the output of `PackPoseInputs`, with or without `BottomupResize` before it.

    Args:
        predictor: The model's predictor.
        image: (3, H, W) uint8 BGR.
        sample: A `PoseDataSample`.

    Returns:
        The fields that MMPose's metrics and visualizer read, in the original image's pixels.
    """
    zoom, origin = np.ones(2), np.zeros(2)
    if "input_scale" in sample:
        zoom = np.divide(sample.input_size, sample.input_scale).ravel()
        origin = np.ravel(sample.input_center - sample.input_scale / 2)
    pixels = image.flip(0).permute(1, 2, 0).contiguous().numpy()
    fish = predictor(pixels, MIN_SCORE, predictor.prior.scale / float(zoom.mean()))
    keypoint_scores = np.repeat(fish.scores[:, None], fish.keypoints.shape[1], axis=1)
    return InstanceData(
        keypoints=fish.keypoints / zoom + origin,
        keypoint_scores=keypoint_scores,
        keypoints_visible=keypoint_scores,
        bboxes=fish.boxes / np.tile(zoom, 2) + np.tile(origin, 2),
        bbox_scores=fish.scores,
    )
