# An MMPose heatmap model on a COCO set in my-fish/, with mmfish's backbone, neck and optimizer.
_base_ = ["mmpose::_base_/default_runtime.py"]
custom_imports = dict(imports=["mmfish.plugin"])

_points = 6
_codec = dict(type="MSRAHeatmap", input_size=(128, 128), heatmap_size=(32, 32), sigma=1.5)

model = dict(
    type="TopdownPoseEstimator",
    # mmfish's backbone takes RGB from 0 to 255, and normalizes it itself.
    data_preprocessor=dict(type="PoseDataPreprocessor", bgr_to_rgb=True),
    backbone=dict(
        type="mmfish.TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", strides=(8, 16)
    ),
    neck=dict(type="mmfish.TopDownFusion", in_channels=(64, 96), channels=64, out_channels=64),
    head=dict(
        type="HeatmapHead",
        in_channels=64,
        out_channels=_points,
        deconv_out_channels=(64,),
        deconv_kernel_sizes=(4,),
        decoder=_codec,
    ),
)
optim_wrapper = dict(optimizer=dict(type="mmfish.Muon", lr=2e-3))
train_cfg = dict(by_epoch=True, max_epochs=20, val_interval=20)

_dataset = dict(
    type="CocoDataset",
    data_root="my-fish",
    data_prefix=dict(img=""),
    metainfo=dict(
        dataset_name="fish",
        keypoint_info={point: dict(name=str(point), id=point) for point in range(_points)},
        skeleton_info={},
        joint_weights=[1.0] * _points,
        sigmas=[0.06] * _points,
    ),
    pipeline=[
        dict(type="LoadImage"),
        dict(type="GetBBoxCenterScale"),
        dict(type="TopdownAffine", input_size=_codec["input_size"]),
        dict(type="GenerateTarget", encoder=_codec),
        dict(type="PackPoseInputs"),
    ],
)
train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(_dataset, ann_file="train.json"),
)
val_dataloader = test_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(_dataset, ann_file="val.json", test_mode=True),
)
val_evaluator = test_evaluator = dict(type="CocoMetric", ann_file="my-fish/val.json")
