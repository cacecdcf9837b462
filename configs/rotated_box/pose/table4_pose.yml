title: "Table 4: pose networks, on a set of crops"
metrics: [PCK@0.2, PCK@0.05, AUC, EPE_px, NME]
options:
  train_dataloader.dataset.prior.crop: whole
  train_dataloader.dataset.drop_outliers: false
small: [quick, narrow_hrnet, narrow_last_layer]
rows:
  - {name: SimpleBaseline, config: simplebaseline.py, small: [quick, narrow_resnet, narrow_deconvolutions]}
  - {name: HRNet, config: hrnet.py, small: [quick, narrow_hrnet]}
  - {name: DeepPose, config: deeppose.py, small: [quick, narrow_alexnet]}
  - {name: HRNetv2, config: hrnetv2.py}
  - name: SimpleBaseline on MobileNetV2
    config: simplebaseline_mobilenetv2.py
    small: [quick, narrow_mobilenet, narrow_deconvolutions]
  - {name: UDP, config: udp.py}
  - {name: DarkPose, config: darkpose.py}
  - {name: DeepPose with Wing loss, config: deeppose_wing.py, small: [quick, narrow_alexnet]}
