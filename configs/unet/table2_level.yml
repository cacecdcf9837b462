# Pass horizontal fish as val_labels. Training uses no rotation.
title: "U-Net, Table 2: level fish"
metrics: [IoU, accuracy, recall, area_error_pct]
options: {train_dataloader.dataset.pipeline.2.degrees: 0}
small: narrow
rows:
  - {name: Plain, config: ../dilated_unet.py, options: {model.dilated: false}}
  - {name: Dilated, config: ../dilated_unet.py}
