title: "Rotated boxes, Table 2: rotated detectors"
metrics: [precision, recall, F1, mean_IoU, angle_error_deg, ms]
rows:
  - {name: R-CenterNet, config: r_centernet.py, small: [recipe, centernet]}
  - {name: R-YOLO, config: r_yolo_s.py, small: [recipe, narrow_csp]}
  - {name: R-YOLO with MMRotate's RTMDet head, config: r_yolo_s_rtmdet_head.py, small: [recipe, stock_csp]}
