# The central rows of Table 1. Use fish with many keypoints: three collinear ones leave a shape
# model nothing to constrain.
title: "Anchor fish against coordinate regression"
metrics: [AP, AP50, AP75, valid_shapes]
rows:
  - {name: Coordinate regression, config: retinaface.py, small: [recipe, mobilenet]}
  - {name: Anchor fish, config: ../anchor_fish_vgg16.py, small: [recipe, mobilenet, anchors]}
