# The full networks, untrained, on the first validation image at its own size. Run it alone, with
# one job: it is timed.
title: "Anchor fish, Table 5: cost"
metrics: [parameters, GFLOPs, ms]
options:
  model.backbone.pretrained: false
  train_dataloader.dataset.prior.scale: 1.0
  train_cfg.max_iters: 0
rows:
  - {name: RetinaFace, config: retinaface.py}
  - {name: Anchor fish, config: ../anchor_fish_vgg16.py}
