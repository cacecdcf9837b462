# The default model for rotated boxes: R-YOLO tuned for short CPU runs. Images are resized so that
# fish are 48 px long, for which CSPDarknet-s does not need its last stage.
_base_ = ["_base_/boxes.py"]

_layers = dict(norm_cfg=dict(type="BN", momentum=0.03), act_cfg=dict(type="ReLU"))

model = dict(
    type="mmfish.RotatedDetector",
    backbone=dict(
        type="mmdet.CSPDarknet",
        arch_ovewrite=[
            [64, 128, 3, True, False],
            [128, 256, 9, True, False],
            [256, 512, 9, True, False],
        ],
        deepen_factor=0.33,
        widen_factor=0.5,
        out_indices=(2, 3),
        **_layers,
    ),
    neck=dict(
        type="mmdet.YOLOXPAFPN",
        in_channels=(128, 256),
        out_channels=128,
        num_csp_blocks=1,
        **_layers,
    ),
    head=dict(
        type="mmfish.RotatedYOLOHead",
        in_channels=128,
        strides=(8, 16),
        loss_score=dict(type="mmfish.QualityScoreLoss", loss_weight=2.0),
        loss_box=dict(type="mmrotate.GDLoss", loss_type="kld", loss_weight=2.0),
    ),
    test_cfg=dict(stride=16, nms_iou=0.4),
)

train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        prior=dict(fish_pixels=48),
        pipeline=[
            dict(type="mmfish.RandomBoxCrop", size=128),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackBoxInputs"),
        ],
    ),
)

train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=6000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type="mmfish.Muon", lr=4e-3, weight_decay=0.05, steps=3))
auto_scale_lr = dict(base_batch_size=8)
