# R-CenterNet: CenterNet on ResNet-18, with the data and augmentation of R-YOLO.
_base_ = ["r_yolo_s.py"]

model = dict(
    _delete_=True,
    type="mmfish.RotatedDetector",
    backbone=dict(type="mmfish.TimmBackbone", name="resnet18.a1_in1k", strides=(32,)),
    neck=dict(
        type="mmdet.CTResNetNeck",
        in_channels=512,
        num_deconv_filters=(256, 128, 64),
        num_deconv_kernels=(4, 4, 4),
        use_dcn=False,
    ),
    head=dict(
        type="mmfish.RotatedCenterHead",
        in_channels=64,
        strides=(4,),
        loss_score=dict(type="mmdet.GaussianFocalLoss", loss_weight=0.25),
        loss_box=dict(type="mmrotate.GDLoss", loss_type="kld", loss_weight=2.0),
    ),
)
