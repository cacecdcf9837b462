# Overrides of `tools/table.py --small` for the tables in this directory.

# Small rotated crops of fish half the paper's size, and an optimizer that converges in few steps.
recipe:
  train_dataloader.batch_size: 16
  train_dataloader.dataset.prior.fish_pixels: 52
  train_dataloader.dataset.pipeline.0:
    {size: 64, degrees: 180, zoom: 1.1, foreground_probability: 0.85}
  train_cfg.max_iters: 200
  optim_wrapper.optimizer: {_delete_: true, type: mmfish.Muon, lr: 0.012, steps: 3}
  model.test_cfg.candidate_score: 0.2

# The default model's ImageNet backbone in place of VGG16, and a neck of a quarter the width.
mobilenet:
  model.backbone.name: mobilenetv4_conv_small.e2400_r224_in1k
  model.neck.0: {in_channels: [64, 96], out_channels: 64}
  model.neck.1.channels: 64
  model.head.in_channels: 64

# The paper's threshold is two strides of the feature map. This value preserves that ratio.
anchors:
  model.head.assigner.threshold: 0.3

# YOLOv5-n's width.
narrow_csp:
  model.backbone.widen_factor: 0.25
  model.neck.0: {in_channels: [64, 128, 256], out_channels: 64}
  model.head.in_channels: 64
