_base_ = ["../../_base_/upright_boxes.py"]

model = dict(
    type="mmfish.StockDetector",
    config="mmdet::centernet/centernet_r18_8xb16-crop512-140e_coco.py",
    changes=dict(backbone=dict(type="mmfish.TimmBackbone", name="resnet18.a1_in1k", strides=(32,))),
    test_cfg=dict(nms_iou=0.65),
)
