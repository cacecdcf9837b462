"""R-YOLO and R-CenterNet: any backbone and neck under a rotated head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from mmfish.compat.rotate import import_mmrotate
from mmfish.models.detectors.base import BoxDetector
from mmfish.models.heads.rotated_heads import BoxTargets
from mmfish.models.network import ConfigType, NeckConfig, Network, run_inference
from mmfish.registry import MODELS


@MODELS.register_module()
class RotatedDetector(BoxDetector):
    """A one-stage detector of rotated boxes. Its species and scale come from the labels.

    Args:
        backbone, neck: See `Network`.
        head: `RotatedYOLOHead` or `RotatedCenterHead`.
        test_cfg: Fields of `BoxSettings`.
    """

    def __init__(
        self,
        backbone: ConfigType,
        head: ConfigType,
        neck: NeckConfig = None,
        test_cfg: ConfigType | None = None,
    ) -> None:
        super().__init__(test_cfg)
        import_mmrotate()
        self.detector = Network(backbone, head, neck)

    def build_layers(self) -> None:
        self.detector.head.adapt(self.prior)

    def run_inference(self, images: np.ndarray) -> list[np.ndarray]:
        return run_inference(self.detector, images)

    def loss(self, images: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        features = self.detector.extract_features(images)
        # Half precision cannot represent pixel coordinates.
        with torch.autocast(images.device.type, enabled=False):
            return self.detector.head.loss(
                features, BoxTargets.from_samples(samples, images.device)
            )

    def describe_export(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """See `mmfish.engine.export.export_model_parts`."""
        side = self.settings.stride
        image = torch.zeros(1, 3 * side, 4 * side, 3, dtype=torch.uint8)
        graphs = {"detector": (self.detector, image, {1: "height", 2: "width"})}
        return "boxes", {"prior": self.prior.to_dict(), "finder": vars(self.settings)}, graphs
