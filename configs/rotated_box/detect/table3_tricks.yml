title: "Rotated boxes, Table 3: the tricks"
config: r_yolo_s.py
metrics: [AP50, AP]
small: [recipe, narrow_csp]
# The config enables every trick. Each row disables those that its name omits.
rows:
  - name: No tricks
    options:
      train_dataloader.dataset.pipeline.1: {hsv: false, mosaic: false, mixup: false, flips: false, scale: false}
      model.head.loss_score.focus: 0
  - name: HSV
    options:
      train_dataloader.dataset.pipeline.1: {mosaic: false, mixup: false, flips: false, scale: false}
      model.head.loss_score.focus: 0
  - name: HSV, focal
    options:
      train_dataloader.dataset.pipeline.1: {mosaic: false, mixup: false, flips: false, scale: false}
  - name: HSV, focal, mosaic
    options:
      train_dataloader.dataset.pipeline.1: {mixup: false, flips: false, scale: false}
  - name: HSV, focal, mosaic, mixup
    options:
      train_dataloader.dataset.pipeline.1: {flips: false, scale: false}
  - name: HSV, mixup
    options:
      train_dataloader.dataset.pipeline.1: {mosaic: false, flips: false, scale: false}
      model.head.loss_score.focus: 0
  - name: HSV, focal, mosaic, flips
    options:
      train_dataloader.dataset.pipeline.1: {mixup: false, scale: false}
  - name: HSV, focal, flips
    options:
      train_dataloader.dataset.pipeline.1: {mosaic: false, mixup: false, scale: false}
  - name: HSV, mosaic, mixup, flips
    options:
      train_dataloader.dataset.pipeline.1: {scale: false}
      model.head.loss_score.focus: 0
  - name: HSV, flips, scale
    options:
      train_dataloader.dataset.pipeline.1: {mosaic: false, mixup: false}
      model.head.loss_score.focus: 0
  - name: HSV, focal, mosaic, mixup, flips, scale
