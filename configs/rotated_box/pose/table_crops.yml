title: "Rotated and upright crops of as many pixels, in the labelled boxes"
config: peak_head.py
metrics: [AP, PCK@0.05, NME, head_end_right]
small: [{train_cfg.max_iters: 500}]
rows:
  - {name: Rotated}
  - name: Upright
    options: {train_dataloader.dataset.prior.crop: upright, model.test_cfg.recut: false}
