# Overrides of `tools/table.py --small` for the tables in this directory: crops at 1/4 scale,
# and an optimizer that converges in few steps.
quick:
  train_dataloader.dataset.prior.crop_size: [64, 64]
  train_cfg.max_iters: 300
  optim_wrapper.optimizer: {_delete_: true, type: mmfish.Muon, lr: 0.002, steps: 3}

narrow_alexnet:
  model.backbone: {side: 64, width: 0.25, dropout: 0}
  # Muon's step on the dense layers would take longer than the network does.
  optim_wrapper.optimizer: {_delete_: true, type: Adam, lr: 0.001}

narrow_deconvolutions:
  model.head.deconv_out_channels: [64, 64, 64]

narrow_resnet:
  model.backbone: {depth: 18, stem_channels: 24, base_channels: 24}

narrow_mobilenet:
  model.backbone.widen_factor: 0.5

# One block instead of four, one module per stage, and about half the channels.
narrow_hrnet:
  model.backbone.extra:
    stage1: {num_blocks: [1], num_channels: [16]}
    stage2: {num_blocks: [1, 1], num_channels: [16, 32]}
    stage3: {num_modules: 1, num_blocks: [1, 1, 1], num_channels: [16, 32, 64]}
    stage4: {num_modules: 1, num_blocks: [1, 1, 1, 1], num_channels: [16, 32, 64, 128]}

narrow_last_layer:
  model.head.conv_out_channels: [64]
