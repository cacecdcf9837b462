# R-YOLO as in the paper: the full CSPDarknet-s and PAFPN, with image enhancement and every
# augmentation.
_base_ = ["../../_base_/rotated_box_paper.py"]

model = dict(
    type="mmfish.RotatedDetector",
    backbone=dict(type="mmdet.CSPDarknet", deepen_factor=0.33, widen_factor=0.5),
    neck=dict(
        type="mmdet.YOLOXPAFPN", in_channels=(128, 256, 512), out_channels=128, num_csp_blocks=1
    ),
    head=dict(
        type="mmfish.RotatedYOLOHead",
        in_channels=128,
        strides=(8, 16, 32),
        # With focus=0 the focal loss is plain cross-entropy.
        loss_score=dict(type="mmfish.QualityScoreLoss", focus=2, loss_weight=2.0),
        loss_box=dict(type="mmrotate.GDLoss", loss_type="kld", loss_weight=2.0),
    ),
)

train_dataloader = dict(
    dataset=dict(
        prior=dict(mirror=False, clean_up=True),
        pipeline=[
            dict(type="mmfish.RandomBoxCrop", size=256, degrees=0, zoom=1),
            dict(
                type="mmfish.DetectionAugmentation",
                hsv=True,
                mosaic=True,
                mixup=True,
                flips=True,
                scale=True,
            ),
            dict(type="mmfish.PackBoxInputs"),
        ],
    )
)
