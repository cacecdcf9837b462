# Anchor fish with the body-frame codec on a small backbone, and a refinement stage on an aligned,
# higher-resolution patch of each fish.
_base_ = ["_base_/keypoints.py"]

_backbone = dict(
    type="mmfish.TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", strides=(8, 16)
)
_patch_size = (96, 32)

model = dict(
    type="mmfish.AnchorFish",
    backbone=_backbone,
    neck=dict(type="mmfish.TopDownFusion", in_channels=(64, 96), channels=64, out_channels=128),
    head=dict(
        type="mmfish.AnchorFishHead",
        in_channels=128,
        generator=dict(type="mmfish.AnchorFishGenerator", strides=(8,), num_headings=8),
        codec=dict(type="mmfish.PCAKeypointCodec", frame="fish", num_components=6),
        assigner=dict(type="mmfish.PoseAssigner", reach=0.2),
        loss_score=dict(type="mmfish.QualityScoreLoss"),
        loss_points=dict(type="mmfish.KeypointDistanceLoss", loss_weight=10.0),
        # A wide sigma, since the refinement stage corrects small errors.
        oks_sigma=0.15,
    ),
    second_look=dict(
        backbone=_backbone,
        head=dict(
            type="mmfish.SecondLookHead",
            feature_channels=(64, 96),
            strides=(8, 16),
            patch_size=_patch_size,
            cell_channels=(16, 48),
            channels=128,
            codec=dict(
                type="mmfish.PCAKeypointCodec", frame="fish", num_components=8, residual=0.02
            ),
            loss_score=dict(type="mmfish.QualityScoreLoss", focus=0),
            loss_points=dict(type="mmfish.KeypointDistanceLoss", loss_weight=30.0),
        ),
    ),
    learn_offset=True,
    test_cfg=dict(
        candidate_score=0.25, nms_distance=0.14, vote=True, search_levels=True, max_refinements=2
    ),
)

train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        prior=dict(fish_pixels=48, lone_pixels=30),
        pipeline=[
            dict(type="mmfish.RandomFishCrop", size=128, wide_zoom_probability=0.04),
            dict(
                type="mmfish.RandomFishPatches",
                size=_patch_size,
                count=4,
                error=0.04,
                lateral_factor=0.5,
                flip_probability=0.2,
                reverse_probability=0.1,
                part_probability=0.02,
                blur_probability=0.12,
            ),
            dict(type="mmfish.FillBlankBackground"),
            dict(type="mmfish.RandomKeypointClutter", probability=0.07, patch_probability=0.08),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)

train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=4000, val_interval=1000)
optim_wrapper = dict(
    optimizer=dict(type="mmfish.Muon", lr=4e-3, weight_decay=0.05, steps=3),
    # A lower rate preserves the pretrained features.
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.4)}),
)
auto_scale_lr = dict(base_batch_size=8)
