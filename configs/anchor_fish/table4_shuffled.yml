title: "Anchor fish, Table 4: shuffled labels"
config: ../anchor_fish_vgg16.py
metrics: [AP, AP50, AP75]
small: [recipe, mobilenet, anchors]
sweep:
  Shuffled: {key: train_dataloader.dataset.shuffled, values: [0.1, 0.2, 0.3]}
  Weight: {key: model.head.loss_shape.loss_weight, values: [0.0, 0.07, 0.3]}
