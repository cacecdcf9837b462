# Pass tilted fish as val_labels. The runs are shared with Table 3.
title: "U-Net, Table 4: ways to measure, as errors in percent"
metrics:
  Rectangle, length: rectangle/length_error_pct
  Rectangle, width: rectangle/width_error_pct
  Smallest rectangle, length: min-rectangle/length_error_pct
  Smallest rectangle, width: min-rectangle/width_error_pct
  Paper's line, length: paper-line/length_error_pct
  Paper's line, width: paper-line/width_error_pct
  Our line, length: line/length_error_pct
  Our line, width: line/width_error_pct
small: narrow
rows:
  - {name: Plain, config: plain_tilted.py}
  - {name: Dilated, config: dilated_tilted.py}
