title: "Anchor fish, Table 3: weight of the shape variation loss"
config: ../anchor_fish_vgg16.py
metrics: [AP, AP50, AP75, valid_shapes]
small: [recipe, mobilenet, anchors]
sweep:
  Weight: {key: model.head.loss_shape.loss_weight, values: [0.0, 0.02, 0.07, 0.3, 1.0]}
