title: "Rotated boxes, Table 1: upright detectors"
metrics: [precision, recall, F1, AP50, AP, ms]
rows:
  - {name: CenterNet, config: upright_centernet.py, small: [recipe, stock_centernet]}
  - {name: YOLOv3 on CSPDarknet (for YOLOv4-s), config: upright_yolov3.py, small: [recipe, stock_yolov3]}
  - {name: YOLOX (for YOLOv5-s), config: upright_yolox_s.py, small: [recipe, stock_csp]}
  - name: RetinaNet on EfficientNet (for EfficientDet)
    config: upright_efficientnet_retinanet.py
    small: [recipe, stock_retina_head]
  - {name: RetinaNet, config: upright_retinanet.py, small: [recipe, stock_retina_head, stock_resnet18]}
