# MMDetection's RetinaNet on a COCO set in my-fish/, with mmfish's backbone and optimizer.
_base_ = ["mmdet::_base_/models/retinanet_r50_fpn.py", "mmdet::_base_/default_runtime.py"]
custom_imports = dict(imports=["mmfish.plugin"])

model = dict(
    # mmfish's backbone takes RGB from 0 to 255, and normalizes it itself.
    data_preprocessor=dict(mean=None, std=None),
    backbone=dict(
        _delete_=True,
        type="mmfish.TimmBackbone",
        name="mobilenetv4_conv_small.e2400_r224_in1k",
        strides=(8, 16),
    ),
    neck=dict(in_channels=[64, 96], out_channels=32, start_level=0),
    bbox_head=dict(num_classes=1, in_channels=32, feat_channels=32, stacked_convs=1),
)
optim_wrapper = dict(optimizer=dict(type="mmfish.Muon", lr=2e-3))
train_cfg = dict(by_epoch=True, max_epochs=20, val_interval=20)
val_cfg = test_cfg = dict()

_dataset = dict(
    type="CocoDataset",
    data_root="my-fish",
    data_prefix=dict(img=""),
    metainfo=dict(classes=("fish",)),
    pipeline=[
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="Resize", scale=(320, 320), keep_ratio=True),
        dict(type="PackDetInputs"),
    ],
)
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(_dataset, ann_file="train.json"),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(_dataset, ann_file="val.json", test_mode=True),
)
val_evaluator = test_evaluator = dict(type="CocoMetric", ann_file="my-fish/val.json")
