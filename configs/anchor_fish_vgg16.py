# The paper's recipe: RetinaFace with anchor fish, the PCA_5_5_10 codec and shape variation loss.
_base_ = ["_base_/keypoints.py"]

model = dict(
    type="mmfish.AnchorFish",
    backbone=dict(type="mmfish.TimmBackbone", name="vgg16.tv_in1k", strides=(8, 16)),
    neck=[
        dict(
            type="mmdet.FPN",
            in_channels=[512, 512],
            out_channels=256,
            num_outs=2,
            norm_cfg=dict(type="BN"),
            act_cfg=dict(type="ReLU"),
        ),
        dict(type="mmfish.ContextModules", channels=256, num_levels=2),
    ],
    head=dict(
        type="mmfish.AnchorFishHead",
        in_channels=256,
        generator=dict(type="mmfish.AnchorFishGenerator", strides=(8, 16), num_headings=8),
        codec=dict(type="mmfish.PCAKeypointCodec", frame="image", perturbation=(5, 5, 10)),
        assigner=dict(type="mmfish.DistanceAssigner", threshold=0.15),
        miner=dict(type="mmfish.HardNegativeMiner", ratio=5),
        loss_score=dict(type="mmfish.SoftmaxScoreLoss", loss_weight=2.0),
        loss_code=dict(type="mmfish.EncodedKeypointLoss", loss_weight=1.0),
        loss_shape=dict(type="mmfish.ShapeVariationLoss", loss_weight=0.07),
    ),
    test_cfg=dict(nms_distance=0.3),
)

# Whole frames, resized so that fish are as long as the paper's. Every label is trained on.
train_dataloader = dict(
    batch_size=1,
    dataset=dict(
        prior=dict(fish_pixels=100),
        drop_outliers=False,
        pipeline=[
            dict(type="mmfish.RandomFishCrop", size=None, degrees=0, zoom=1.0),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)

# 500 epochs of the paper's 406 images.
train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=203_000, val_interval=10_000)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=35),
)
auto_scale_lr = dict(base_batch_size=1)
