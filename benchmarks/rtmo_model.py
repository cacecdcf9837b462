"""MMPose's RTMO at the size of mmfish's default model, on the same pretrained backbone."""

from __future__ import annotations

import timm
import torch
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from torch import nn

import mmfish.compat  # noqa: F401

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
SIGMA = 0.06
WIDTH = 64
STRIDES = (8, 16)  # RTMO's own 16 and 32 suit people, who are wider than fish


class Rtmo(nn.Module):
    def __init__(self, num_keypoints: int) -> None:
        from mmpose.registry import MODELS

        super().__init__()
        init_default_scope("mmpose")
        backbone = timm.create_model(BACKBONE, pretrained=True)
        # Its last stage only widens the features for a classifier.
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1)
        self.stages = backbone.blocks[:4]
        # YOLOX-Pose's neck: RTMO's own is a transformer, larger than all the rest together.
        neck = {"in_channels": [64, 96, 128], "out_channels": 2 * WIDTH, "num_csp_blocks": 1}
        self.neck = MODELS.build({"type": "YOLOXPAFPN", **neck})
        self.head = MODELS.build(_build_head_config(num_keypoints))
        MMLogger.get_instance("rtmo", log_level="WARNING")  # INFO lists every weight
        self.head.init_weights()
        sigmas = torch.full((num_keypoints,), SIGMA)
        self.head.loss_oks.register_buffer("sigmas", sigmas)
        self.head.assigner.oks_calculator.sigmas = sigmas

    def forward(self, rgb: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the head's input features for (B, H, W, 3) uint8 RGB pixels."""
        features = [self.stem((rgb.permute(0, 3, 1, 2) - 114.0) / 58.0)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return self.neck(features[2:])[: len(STRIDES)]


def _build_head_config(num_keypoints: int) -> dict:
    """The losses and their weights are those of MMPose's RTMO configs."""
    return {
        "type": "RTMOHead",
        "num_keypoints": num_keypoints,
        "featmap_strides": STRIDES,
        "head_module_cfg": {
            "in_channels": WIDTH,
            "cls_feat_channels": WIDTH // 2,
            "channels_per_group": 12,
            "pose_vec_channels": 96,
            "stacked_convs": 1,
        },
        "assigner": {
            "type": "SimOTAAssigner",
            "dynamic_k_indicator": "oks",
            "oks_calculator": {"type": "PoseOKS", "metainfo": None},
            "use_keypoints_for_center": True,
        },
        "prior_generator": {
            "type": "MlvlPointGenerator",
            "centralize_points": True,
            "strides": STRIDES,
        },
        "dcc_cfg": {
            "in_channels": 96,
            "feat_channels": 64,
            "num_bins": (96, 96),
            "spe_channels": 64,
            "gau_cfg": {"s": 64, "expansion_factor": 2, "act_fn": "SiLU", "pos_enc": "add"},
        },
        "overlaps_power": 0.5,
        "loss_cls": {"type": "VariFocalLoss", "reduction": "sum", "use_target_weight": True},
        "loss_bbox": {"type": "IoULoss", "mode": "square", "reduction": "sum", "loss_weight": 5.0},
        "loss_oks": {"type": "OKSLoss", "reduction": "none", "loss_weight": 30.0},
        "loss_vis": {"type": "BCELoss", "use_target_weight": True},
        "loss_mle": {"type": "MLECCLoss", "use_target_weight": True},
    }
