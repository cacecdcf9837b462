# The nearest to YOLOv5-s that the stack has: the same backbone and neck, without anchors.
_base_ = ["../../_base_/upright_boxes.py"]

model = dict(
    type="mmfish.StockDetector",
    config="mmdet::yolox/yolox_s_8xb8-300e_coco.py",
    test_cfg=dict(nms_iou=0.65),
)
