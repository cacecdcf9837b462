# Pass tilted fish as val_labels.
title: "U-Net, Table 3: tilted fish"
metrics: [IoU, accuracy, recall, area_error_pct]
small: narrow
rows:
  - {name: Plain, config: plain_tilted.py}
  - {name: Dilated, config: dilated_tilted.py}
