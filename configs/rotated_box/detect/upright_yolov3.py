# The nearest to YOLOv4-s that the stack has: YOLOv3's neck and head on CSPDarknet-s.
_base_ = ["../../_base_/upright_boxes.py"]

model = dict(
    type="mmfish.StockDetector",
    config="mmdet::yolo/yolov3_d53_8xb8-320-273e_coco.py",
    changes=dict(
        backbone=dict(type="CSPDarknet", deepen_factor=0.33, widen_factor=0.5),
        neck=dict(in_channels=[512, 256, 128], out_channels=[256, 128, 64]),
        bbox_head=dict(in_channels=[256, 128, 64], out_channels=[512, 256, 128]),
    ),
    test_cfg=dict(nms_iou=0.65),
)
