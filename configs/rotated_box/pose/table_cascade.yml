title: "One DeepPose stage and the cascade, on a set of crops"
metrics: [PCK@0.2, PCK@0.05, EPE_px]
options:
  train_dataloader.dataset.prior.crop: whole
  train_dataloader.dataset.drop_outliers: false
rows:
  - {name: One stage, config: deeppose.py, small: [quick, narrow_alexnet]}
  - name: Cascade
    config: deeppose_cascade.py
    small:
      - quick
      - narrow_alexnet
      - {model.stages: 2, train_dataloader.dataset.prior.crop_size: [128, 128]}
