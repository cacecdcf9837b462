title: "Anchor fish, Table 1: networks"
metrics: [AP, AP50, AP75, valid_shapes]
small: [recipe, mobilenet, anchors]
rows:
  - {name: RetinaFace, config: retinaface.py, small: [recipe, mobilenet]}
  - {name: YOLO5Face-style, config: yolo5face.py, small: [recipe, narrow_csp]}
  - {name: Anchor fish without regression, config: anchors_only.py}
  - {name: Anchor fish, config: ../anchor_fish_vgg16.py}
