# mmfish's default model on MMPose's CocoDataset, transforms and metric, for a COCO set in my-fish/.
_base_ = ["mmpose::_base_/default_runtime.py"]
custom_imports = dict(imports=["mmfish.plugin"])

_keypoint_count = 6
_backbone = dict(
    type="mmfish.TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", strides=(8, 16)
)

model = dict(
    type="mmfish.AnchorFish",
    backbone=_backbone,
    neck=dict(type="mmfish.TopDownFusion", in_channels=(64, 96), channels=64, out_channels=128),
    head=dict(
        type="mmfish.AnchorFishHead",
        in_channels=128,
        generator=dict(type="mmfish.AnchorFishGenerator", strides=(8,), num_headings=8),
        codec=dict(type="mmfish.PCAKeypointCodec", frame="fish", num_components=6),
        assigner=dict(type="mmfish.PoseAssigner"),
        loss_score=dict(type="mmfish.QualityScoreLoss"),
        loss_points=dict(type="mmfish.KeypointDistanceLoss", loss_weight=10.0),
    ),
    test_cfg=dict(candidate_score=0.1, vote=True),
)

# FishTrainLoop fits the shape model to the dataset, and measures the scale of its pipeline.
train_cfg = dict(_delete_=True, type="mmfish.FishTrainLoop", max_iters=1000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type="mmfish.Muon", lr=4e-3, weight_decay=0.05))
param_scheduler = [dict(type="mmfish.ProgressLR")]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=1000))
log_processor = dict(by_epoch=False)

_dataset = dict(
    type="CocoDataset",
    data_mode="bottomup",
    data_root="my-fish",
    data_prefix=dict(img=""),
    metainfo=dict(
        dataset_name="fish",
        keypoint_info={index: dict(name=str(index), id=index) for index in range(_keypoint_count)},
        skeleton_info={},
        joint_weights=[1.0] * _keypoint_count,
        sigmas=[0.06] * _keypoint_count,
    ),
)
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        _dataset,
        ann_file="train.json",
        pipeline=[
            dict(type="LoadImage"),
            # Choose input_size so that fish are about 48 px long.
            dict(type="BottomupRandomAffine", input_size=(224, 224), rotate_factor=180),
            dict(type="PackPoseInputs"),
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(
        _dataset,
        ann_file="val.json",
        test_mode=True,
        # The model resizes each image to the scale of training.
        pipeline=[
            dict(type="LoadImage"),
            dict(type="PackPoseInputs", meta_keys=("id", "img_id", "img_path", "ori_shape")),
        ],
    ),
)
val_evaluator = test_evaluator = dict(
    type="CocoMetric", ann_file="my-fish/val.json", score_mode="bbox", nms_mode="none"
)
