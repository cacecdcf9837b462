title: "Anchor fish, Table 2: perturbations and number of components"
config: ../anchor_fish_vgg16.py
metrics: [AP, AP50, AP75]
options: {model.head.loss_shape.loss_weight: 0.0}
small: [recipe, mobilenet, anchors]
sweep:
  "Perturbation (x, y, degrees)":
    key: model.head.codec.perturbation
    values: [[0, 0, 0], [1, 1, 2.5], [5, 5, 10]]
  # None sets no limit, and keeps 8 for the paper's four points.
  Most components: {key: model.head.codec.num_components, values: [2, 4, null]}
