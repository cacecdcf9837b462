# The corners of Table 4, and the same weights on correct labels.
title: "The shape loss on correct and on shuffled labels"
config: ../anchor_fish_vgg16.py
metrics: [AP, AP50, AP75, valid_shapes]
small: [recipe, mobilenet, anchors]
sweep:
  Shuffled: {key: train_dataloader.dataset.shuffled, values: [0.0, 0.3]}
  Weight: {key: model.head.loss_shape.loss_weight, values: [0.0, 0.07]}
