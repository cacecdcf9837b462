# The most accurate model: the default model's detector finds each rotated box, and a second network
# predicts keypoints in an aligned, higher-resolution crop. Both are trained jointly.
_base_ = ["anchor_fish_nano.py"]

_nano = _base_.model

model = dict(
    _delete_=True,
    type="mmfish.TopDownFish",
    detector={key: _nano[key] for key in ("type", "backbone", "neck", "head", "test_cfg")},
    backbone=_nano.backbone,
    neck=dict(type="mmfish.TopDownFusion", in_channels=(64, 96), channels=64, out_channels=96),
    head=dict(type="mmfish.PeakHead"),
    learn_offset=True,
    test_cfg=dict(recut=True),
)

train_dataloader = dict(
    dataset=dict(
        prior=dict(crop="level", crop_size=100),
        pipeline=[
            dict(type="mmfish.RandomFishCrop", size=128),
            dict(type="mmfish.RandomTopDownCrops", count=2),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)
val_evaluator = [dict(type="mmfish.FishKeypointMetric"), dict(type="mmfish.FishLandmarkMetric")]
test_evaluator = val_evaluator

train_cfg = dict(max_iters=6000, val_interval=2000)
