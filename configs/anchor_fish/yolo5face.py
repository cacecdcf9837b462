# In the style of YOLO5Face: MMDetection's CSP network with SPP at the size of YOLOv5-s, from random
# weights, with YOLOv5's positives, a quality score for every anchor, and Wing loss.
_base_ = ["retinaface.py"]

model = dict(
    backbone=dict(_delete_=True, type="mmdet.CSPDarknet", deepen_factor=0.33, widen_factor=0.5),
    neck=[
        dict(
            type="mmdet.YOLOXPAFPN", in_channels=[128, 256, 512], out_channels=128, num_csp_blocks=1
        )
    ],
    head=dict(
        in_channels=128,
        generator=dict(strides=(8, 16, 32), scales=(0.6, 1.0, 1.6)),
        assigner=dict(_delete_=True, type="mmfish.NeighbourCellAssigner"),
        miner=None,
        loss_score=dict(type="mmfish.QualityScoreLoss", loss_weight=1.0, focus=0),
        loss_code=dict(type="mmfish.EncodedWingLoss", loss_weight=0.1),
        # A sigma at which OKS approximates box IoU, the target of YOLOv5's score.
        oks_sigma=0.3,
    ),
)
