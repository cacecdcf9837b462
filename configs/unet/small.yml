# Overrides of `tools/table.py --small` for the tables in this directory: images at 1/6 scale,
# an eighth of the channels, and an optimizer that converges in few steps.
narrow:
  model.channels: 8
  train_dataloader.dataset.prior.photo_side: 192
  train_dataloader.dataset.pipeline.0.size: [192, 160]
  train_cfg.max_iters: 250
  optim_wrapper.optimizer: {_delete_: true, type: mmfish.Muon, lr: 0.003, steps: 3}
  param_scheduler: [{type: mmfish.ProgressLR}]
