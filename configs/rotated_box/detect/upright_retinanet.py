_base_ = ["../../_base_/upright_boxes.py"]

model = dict(
    type="mmfish.StockDetector",
    config="mmdet::_base_/models/retinanet_r50_fpn.py",
    changes=dict(
        backbone=dict(type="mmfish.TimmBackbone", name="resnet50.a1_in1k", strides=(8, 16, 32)),
        neck=dict(in_channels=[512, 1024, 2048], start_level=0),
    ),
    test_cfg=dict(nms_iou=0.65),
)
