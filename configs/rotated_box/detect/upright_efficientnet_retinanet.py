# The nearest to EfficientDet-D0 that the stack has: its backbone and widths, with a plain FPN.
_base_ = ["upright_retinanet.py"]

model = dict(
    changes=dict(
        backbone=dict(name="efficientnet_b0.ra_in1k"),
        neck=dict(in_channels=[40, 112, 320], out_channels=64),
        bbox_head=dict(in_channels=64, feat_channels=64, stacked_convs=3),
    )
)
