# Eqs. 3 to 7: AlexNet regresses the points' places in the crop, under an L2 loss.
_base_ = ["../../_base_/rotated_crops.py"]

model = dict(
    backbone=dict(type="mmfish.DeepPoseAlexNet"),
    head=dict(
        type="mmpose.RegressionHead",
        loss=dict(type="MSELoss", use_target_weight=True),
        decoder=dict(type="RegressionLabel"),
        # The origin of Eq. 3 is the box's center, and that of MMPose its corner.
        init_cfg=dict(type="Normal", layer="Linear", std=0.001, bias=0.5),
    ),
)
