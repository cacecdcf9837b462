# The default model for upright boxes. A small network proposes boxes on a downscaled image, and on
# coarser pyramid levels if the labels have large fish. A second one scores, tightens and classifies
# each proposal on its crop.
_base_ = ["_base_/boxes.py"]

_backbone = dict(
    type="mmfish.TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", frozen_layers=3
)

model = dict(
    type="mmfish.UprightBoxDetector",
    backbone=dict(**_backbone, strides=(8, 16)),
    neck=dict(type="mmfish.TopDownFusion", in_channels=(64, 96), channels=48, out_channels=64),
    head=dict(
        type="mmfish.BoxProposalHead",
        in_channels=64,
        stride=8,
        loss_score=dict(type="mmfish.QualityScoreLoss"),
    ),
    refiner=dict(
        backbone=dict(**_backbone, strides=(8, 16)),
        head=dict(
            type="mmfish.BoxRefinementHead",
            feature_channels=(64, 96),
            feature_sides=(6, 3),
            cell_channels=(8, 32),
            channels=128,
            loss_score=dict(type="mmfish.QualityScoreLoss", focus=0),
        ),
    ),
    negatives_per_image=1.6,
    test_cfg=dict(
        crop_size=48,
        proposal_score=0.1,
        proposal_nms_iou=0.75,
        proposal_nms_sigma=1.6,
        nms_sigma=0.6,
        suppress_merged=True,
    ),
)

train_dataloader = dict(
    batch_size=10,
    dataset=dict(
        type="mmfish.UprightBoxDataset",
        prior=dict(rotated=False, fish_pixels=26, max_size_ratio=2.2, min_input_side=448),
        pipeline=[
            dict(type="mmfish.RandomUprightCrop", size=112),
            dict(type="mmfish.RandomBoxPaste"),
            dict(type="mmfish.RandomClutter"),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackBoxInputs"),
        ],
    ),
)
val_evaluator = dict(rotated=False)
test_evaluator = val_evaluator

train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=6000, val_interval=1000)
optim_wrapper = dict(
    optimizer=dict(type="mmfish.Muon", lr=2.5e-3, weight_decay=0.05, steps=3),
    # A lower rate preserves the pretrained features, which tell fish from natural backgrounds.
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.3)}),
)
auto_scale_lr = dict(base_batch_size=10)
