# R-YOLO's backbone and neck under MMRotate's own head, assigner and NMS.
_base_ = ["r_yolo_s.py"]

model = dict(
    _delete_=True,
    type="mmfish.StockDetector",
    config="mmrotate::rotated_rtmdet/rotated_rtmdet_s-3x-dota.py",
    changes=dict(
        backbone=_base_.model.backbone,
        neck=_base_.model.neck,
        bbox_head=dict(
            norm_cfg=dict(type="BN"), exp_on_reg=True, loss_bbox=_base_.model.head.loss_box
        ),
        test_cfg=dict(nms=dict(iou_threshold=0.4)),
    ),
)
