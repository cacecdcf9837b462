"""The anchor fish estimator: a dense detector and an optional refinement stage."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from mmfish.inference.keypoint_predictor import MIN_SCORE, KeypointPredictor, KeypointSettings
from mmfish.models.batch import concatenate_field, copy_to_device, stack_images
from mmfish.models.heads.anchor_fish_head import AnchorFishHead
from mmfish.models.network import ConfigType, NeckConfig, Network, run_inference
from mmfish.models.pose_estimators.base import BaseKeypointEstimator
from mmfish.models.pose_estimators.pose_samples import predict_pose_sample
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import MODELS


@MODELS.register_module()
class AnchorFish(BaseKeypointEstimator):
    """A one-stage keypoint detector. Its skeleton and shape model come from the labels.

    Args:
        backbone, head, neck: The detector; see `Network`.
        second_look: The `backbone` and `head` of the refinement stage, which takes aligned patches.
        learn_offset: Whether to learn a constant offset between labels and pixels. Annotation tools
            differ by half a pixel or more, which rotation turns into label noise.
        test_cfg: Fields of `KeypointSettings`.
    """

    def __init__(
        self,
        backbone: ConfigType,
        head: ConfigType,
        neck: NeckConfig = None,
        second_look: ConfigType | None = None,
        learn_offset: bool = False,
        test_cfg: ConfigType | None = None,
    ) -> None:
        detector = Network(backbone, head, neck)
        refinement = Network(**second_look) if second_look else None
        if not refinement:
            detector.head.proposals_only = False  # nothing else would predict the keypoints
        settings = KeypointSettings(
            stride=max(backbone.get("strides", (32,))),
            patch_size=refinement.head.patch_size if refinement else None,
            **(test_cfg or {}),
        )
        super().__init__(settings, learn_offset)
        self.detector, self.second_look = detector, refinement

    def build_layers(self) -> None:
        for stage in filter(None, (self.detector, self.second_look)):
            stage.head.adapt(self.prior)

    def build_predictor(self) -> KeypointPredictor:
        second_look = partial(run_inference, self.second_look) if self.second_look else None
        return KeypointPredictor(
            self.prior, self.settings, partial(run_inference, self.detector), second_look
        )

    def describe_export(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """See `mmfish.engine.export.export_model_parts`."""
        image = torch.zeros(1, 96, 128, 3, dtype=torch.uint8)
        graphs = {"detector": (self.detector, image, {1: "height", 2: "width"})}
        if self.second_look:
            width, height = self.second_look.head.patch_size
            graphs["second_look"] = (
                self.second_look,
                image.new_zeros(3, height, width, 3),
                {0: "fish"},
            )
        return "keypoints", {"prior": self.prior.to_dict(), "finder": vars(self.settings)}, graphs

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "tensor") -> Any:
        """Run the model on B images.

        Args:
            inputs: (H, W, 3) uint8 RGB images, as a list or stacked.
            data_samples: From `PackFishInputs`. Prediction also takes the `inputs` and
                `data_samples` of MMPose's `PackPoseInputs`.
            mode: "loss", "predict" or "tensor".

        Returns:
            A dict of losses, the samples with `pred_instances`, or the detector's outputs.
        """
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode != "predict":
            return self.detector(stack_images(inputs).to(self.label_offset.device))
        predictor = self.build_predictor()
        if not hasattr(data_samples[0], "gt_instance_labels"):
            return self.add_predictions(
                inputs, data_samples, lambda image, _: predictor(image, MIN_SCORE)
            )
        for image, sample in zip(inputs, data_samples, strict=True):
            sample.pred_instances = predict_pose_sample(predictor, image, sample)
        return data_samples

    def loss(self, inputs: Any, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        """Compute the losses of both stages. Those of the second start with "refinement_"."""
        device = self.label_offset.device
        instances = [sample.gt_instances for sample in samples]
        ignored = copy_to_device(np.stack([sample.ignored_mask for sample in samples]), device)
        images, offset = copy_to_device(stack_images(inputs), device), self.offset_pixels
        losses = _compute_stage_losses(self.detector, images, instances, ignored, offset)
        if self.second_look:
            patches = [sample.patches for sample in samples]
            instances = [sample.patch_instances for sample in samples]
            images = concatenate_field(patches, "pixels", device)
            ignored = concatenate_field(patches, "ignored", device)
            refinement = _compute_stage_losses(self.second_look, images, instances, ignored, offset)
            losses |= {f"refinement_{name}": value for name, value in refinement.items()}
        return losses


def _compute_stage_losses(
    stage: Network,
    images: Tensor,
    instances: Sequence[InstanceData],
    ignored: Tensor,
    offset: Tensor,
) -> dict[str, Tensor]:
    features = stage.extract_features(images)
    host_targets = KeypointTargets.from_instances(instances, len(images) // len(instances))
    targets = host_targets.to(images.device)
    # Half precision cannot represent pixel coordinates.
    with torch.autocast(images.device.type, enabled=False):
        keypoints = targets.keypoints - (offset @ targets.pixel_steps)[:, None]
        targets = targets._replace(keypoints=keypoints)
        if isinstance(stage.head, AnchorFishHead):
            return stage.head.loss(features, targets, ignored, host_targets)
        return stage.head.loss(features, targets, ignored)
