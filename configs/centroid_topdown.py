# The model of "few labels", after SLEAP's top-down pair: one ConvNeXt detects each fish's center,
# and a second predicts the keypoints and their visibility in an unrotated crop of fixed size.
_base_ = ["_base_/keypoints.py"]

_backbone = dict(type="mmfish.TimmBackbone", name="convnext_tiny.fb_in1k", strides=(4, 8, 16))
_neck = dict(type="mmfish.TopDownFusion", in_channels=(96, 192, 384), channels=64, out_channels=64)

model = dict(
    type="mmfish.TopDownFish",
    detector=dict(
        type="mmfish.AnchorFish",
        backbone=_backbone,
        neck=_neck,
        head=dict(type="mmfish.CentroidHead", in_channels=64, stride=4),
    ),
    backbone=_backbone,
    neck=_neck,
    head=dict(type="mmfish.PeakHead", sigma=1.0),
)

train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        prior=dict(fish_pixels=40, crop="fixed", crop_size=96),
        pipeline=[
            dict(type="mmfish.RandomFishCrop", size=96),
            dict(type="mmfish.RandomTopDownCrops", count=2, error=0.02, outlier_probability=0.05),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)
val_evaluator = [dict(type="mmfish.FishKeypointMetric"), dict(type="mmfish.FishLandmarkMetric")]
test_evaluator = val_evaluator

train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=4000, val_interval=1000)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.15))),
    clip_grad=dict(max_norm=10),
)
auto_scale_lr = dict(base_batch_size=4)
