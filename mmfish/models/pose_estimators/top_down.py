"""The top-down estimator: a first stage detects boxes, and a second predicts their keypoints."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from mmfish.errors import MmfishError
from mmfish.geometry.boxes import derive_rotated_boxes
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.inference.loading import load_model
from mmfish.inference.model import Model
from mmfish.inference.topdown_predictor import CropPredictor, TopDownPredictor, TopDownSettings
from mmfish.models.batch import concatenate_field, stack_images
from mmfish.models.network import ConfigType, NeckConfig, run_inference
from mmfish.models.pose_estimators.base import BaseKeypointEstimator
from mmfish.models.pose_estimators.crop_network import CropNetwork
from mmfish.models.task_modules.crop_targets import CropTargets
from mmfish.registry import MODELS
from mmfish.structures import Fish


@MODELS.register_module()
class TopDownFish(BaseKeypointEstimator):
    """A top-down keypoint model. The dataset's `prior` sets the kind and size of its crops.

    Without a first stage, it is evaluated on the ground truth boxes, with headings modulo 180
    degrees.

    Args:
        backbone, neck: See `Network`.
        head: `mmfish.PeakHead`, or any top-down head of MMPose with its `decoder`. Its channel and
            keypoint counts are set automatically.
        detector: An `AnchorFish` that is trained jointly as the first stage.
        detector_folder: A model directory of any kind, such as R-YOLO, as the first stage.
        stages: More than one makes DeepPose's cascade.
        sigma: The side of a cascade's window, in fish diameters.
        learn_offset: See `AnchorFish`.
        test_cfg: Fields of `TopDownSettings`.
    """

    def __init__(
        self,
        backbone: ConfigType,
        head: ConfigType,
        neck: NeckConfig = None,
        detector: ConfigType | None = None,
        detector_folder: str | None = None,
        stages: int = 1,
        sigma: float = 0.4,
        learn_offset: bool = False,
        test_cfg: ConfigType | None = None,
    ) -> None:
        super().__init__(TopDownSettings(**(test_cfg or {})), learn_offset)
        if detector and detector_folder:
            raise MmfishError("Give model.detector or model.detector_folder, not both.")
        self.first_stage, self.detector_folder = (
            detector and MODELS.build(detector),
            detector_folder,
        )
        self.pose = CropNetwork({"backbone": backbone, "neck": neck, "head": head}, stages, sigma)

    @cached_property
    def pretrained_detector(self) -> Model:
        return load_model(str(self.detector_folder))

    def build_layers(self) -> None:
        if self.prior.crops is None:
            raise MmfishError("A top-down model needs a `crop` in its dataset's `prior`.")
        if self.first_stage:
            self.first_stage.adapt(self.prior)
        self.pose.adapt(self.prior)

    def describe_export(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """See `mmfish.engine.export.export_model_parts`."""
        first_stage, graphs = None, {}
        if self.first_stage:
            kind, settings, graphs = self.first_stage.describe_export()
            first_stage = {"kind": kind, "settings": settings}
        elif self.detector_folder:
            directory = self.pretrained_detector.directory
            first_stage = {"kind": directory.kind, "settings": directory.settings}
            names = [name for name in directory.checksums if name.endswith(".onnx")]
            graphs = {name.removesuffix(".onnx"): directory.read_file(name) for name in names}
        if "pose" in graphs or not (first_stage or self.prior.takes_crops):
            raise MmfishError(
                "This model needs a first stage to be exported: in its config, set "
                "model.detector_folder to a model that is not top-down itself."
            )
        width, height = self.prior.crops.size
        example = torch.zeros(3, height, width, 3, dtype=torch.uint8)
        stored = {
            "prior": self.prior.to_dict(),
            "finder": vars(self.settings),
            "first_stage": first_stage,
        }
        return "topdown", stored, {**graphs, "pose": (self.pose, example, {0: "fish"})}

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "tensor") -> Any:
        """`inputs` are (H, W, 3) uint8 RGB images, or crops for the mode "tensor"."""
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            return self.add_predictions(inputs, data_samples, self._predict_image)
        return self.pose(stack_images(inputs).to(self.label_offset.device))

    def _predict_image(self, image: np.ndarray, sample: Any) -> Fish:
        if self.prior.takes_crops:
            return CropPredictor(self.prior, self.settings, partial(run_inference, self.pose))(
                image, MIN_SCORE
            )
        predictor = TopDownPredictor(self.prior, self.settings, partial(run_inference, self.pose))
        return predictor(image, MIN_SCORE, self._get_detector(sample))

    def _get_detector(self, sample: Any) -> Any:
        if self.first_stage:
            return self.first_stage.build_predictor()
        if self.detector_folder:
            return self.pretrained_detector.predict
        return partial(_get_ground_truth_boxes, Fish(**sample.gt_instances.to_dict()))

    def loss(self, inputs: Any, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        device, crops = self.label_offset.device, [sample.patches for sample in samples]
        targets = CropTargets.from_instances(crops, device)
        shifts = (self.offset_pixels[:, None] * targets.pixel_steps).sum(dim=1)
        targets = targets._replace(points=targets.points - shifts[:, None])
        losses = self.pose.loss(concatenate_field(crops, "pixels", device), targets)
        first_stage = self.first_stage.loss(inputs, samples) if self.first_stage else {}
        return {**losses, **{f"first_{name}": value for name, value in first_stage.items()}}


def _get_ground_truth_boxes(targets: Fish, image: np.ndarray, min_score: float) -> Fish:
    boxes = derive_rotated_boxes(targets[~targets.crowd])
    boxes = boxes[np.isfinite(boxes).all(axis=1)]
    boxes[:, 4] = (boxes[:, 4] + 90) % 180 - 90
    return Fish.create(
        np.empty((len(boxes), 0, 2)), rotated_boxes=boxes, scores=np.ones(len(boxes))
    )
