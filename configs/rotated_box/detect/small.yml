# Overrides of `tools/table.py --small` for the tables in this directory.

# Small crops of small fish, and an optimizer that converges in few steps.
recipe:
  train_dataloader.batch_size: 8
  train_dataloader.dataset.prior.fish_pixels: 40
  train_dataloader.dataset.pipeline.0.size: 96
  train_cfg.max_iters: 600
  optim_wrapper.optimizer: {_delete_: true, type: mmfish.Muon, lr: 0.006, steps: 3}

# The width of YOLOv5-n, without the last stage.
narrow_csp:
  model.backbone:
    arch_ovewrite: [[64, 128, 3, true, false], [128, 256, 9, true, false], [256, 512, 9, true, false]]
    widen_factor: 0.25
    out_indices: [2, 3]
  model.neck: {in_channels: [64, 128], out_channels: 64}
  model.head: {in_channels: 64, strides: [8, 16]}

# The default model's ImageNet backbone in place of a ResNet, and a narrow neck.
centernet:
  model.backbone: {name: mobilenetv4_conv_small.e2400_r224_in1k, strides: [16]}
  model.neck: {in_channels: 96, num_deconv_filters: [48, 32], num_deconv_kernels: [4, 4]}
  model.head.in_channels: 32

stock_centernet:
  model.changes:
    backbone: {name: mobilenetv4_conv_small.e2400_r224_in1k, strides: [16]}
    neck: {in_channels: 96, num_deconv_filters: [48, 32], num_deconv_kernels: [4, 4]}
    bbox_head: {in_channels: 32, feat_channels: 32}

stock_csp:
  model.changes:
    backbone: {widen_factor: 0.125}
    neck: {in_channels: [32, 64, 128], out_channels: 32}
    bbox_head: {in_channels: 32, feat_channels: 32}

stock_yolov3:
  model.changes:
    backbone: {widen_factor: 0.125}
    neck: {in_channels: [128, 64, 32], out_channels: [64, 32, 16]}
    bbox_head: {in_channels: [64, 32, 16], out_channels: [128, 64, 32]}

stock_retina_head:
  # Muon's step on these backbones would take longer than the network does.
  optim_wrapper.optimizer: {_delete_: true, type: AdamW, lr: 0.002}
  model.changes:
    neck: {out_channels: 32}
    bbox_head: {in_channels: 32, feat_channels: 32, stacked_convs: 2}

stock_resnet18:
  model.changes.backbone.name: resnet18.a1_in1k
  model.changes.neck.in_channels: [128, 256, 512]
