Collections:
  - Name: Anchor fish
    Paper: {Title: "Fish keypoint detection for offshore aquaculture: a robust deep learning approach with PCA-based shape constraint"}
  - Name: Rotated boxes
    Paper: {Title: "Feasibility Research on Fish Pose Estimation Based on Rotating Box Object Detection"}
  - Name: Upright boxes
  - Name: Few labels
  - Name: U-Net
    Paper: {Title: "Intelligent Measurement of Morphological Characteristics of Fish Using Improved U-Net"}

Models:
  - {Name: anchor_fish_pico, In Collection: Anchor fish, Config: configs/anchor_fish_pico.py}
  - {Name: anchor_fish_nano, In Collection: Anchor fish, Config: configs/anchor_fish_nano.py}
  - {Name: anchor_fish_vgg16, In Collection: Anchor fish, Config: configs/anchor_fish_vgg16.py}
  - {Name: anchor_fish_vgg16_cpu, In Collection: Anchor fish, Config: configs/anchor_fish_vgg16_cpu.py}
  - {Name: anchor_fish_anchors_only, In Collection: Anchor fish, Config: configs/anchor_fish/anchors_only.py}
  - {Name: anchor_fish_retinaface, In Collection: Anchor fish, Config: configs/anchor_fish/retinaface.py}
  - {Name: anchor_fish_yolo5face, In Collection: Anchor fish, Config: configs/anchor_fish/yolo5face.py}
  - {Name: fish_detector_nano, In Collection: Upright boxes, Config: configs/fish_detector_nano.py}
  - {Name: r_yolo, In Collection: Rotated boxes, Config: configs/r_yolo.py}
  - {Name: rotated_topdown, In Collection: Rotated boxes, Config: configs/rotated_topdown.py}
  - {Name: rotated_topdown_crops, In Collection: Rotated boxes, Config: configs/rotated_topdown_crops.py}
  - {Name: r_centernet, In Collection: Rotated boxes, Config: configs/rotated_box/detect/r_centernet.py}
  - {Name: r_yolo_s, In Collection: Rotated boxes, Config: configs/rotated_box/detect/r_yolo_s.py}
  - {Name: r_yolo_s_rtmdet_head, In Collection: Rotated boxes, Config: configs/rotated_box/detect/r_yolo_s_rtmdet_head.py}
  - {Name: upright_centernet, In Collection: Rotated boxes, Config: configs/rotated_box/detect/upright_centernet.py}
  - {Name: upright_efficientnet_retinanet, In Collection: Rotated boxes, Config: configs/rotated_box/detect/upright_efficientnet_retinanet.py}
  - {Name: upright_retinanet, In Collection: Rotated boxes, Config: configs/rotated_box/detect/upright_retinanet.py}
  - {Name: upright_yolov3, In Collection: Rotated boxes, Config: configs/rotated_box/detect/upright_yolov3.py}
  - {Name: upright_yolox_s, In Collection: Rotated boxes, Config: configs/rotated_box/detect/upright_yolox_s.py}
  - {Name: darkpose, In Collection: Rotated boxes, Config: configs/rotated_box/pose/darkpose.py}
  - {Name: deeppose, In Collection: Rotated boxes, Config: configs/rotated_box/pose/deeppose.py}
  - {Name: deeppose_cascade, In Collection: Rotated boxes, Config: configs/rotated_box/pose/deeppose_cascade.py}
  - {Name: deeppose_wing, In Collection: Rotated boxes, Config: configs/rotated_box/pose/deeppose_wing.py}
  - {Name: hrnet, In Collection: Rotated boxes, Config: configs/rotated_box/pose/hrnet.py}
  - {Name: hrnetv2, In Collection: Rotated boxes, Config: configs/rotated_box/pose/hrnetv2.py}
  - {Name: peak_head, In Collection: Rotated boxes, Config: configs/rotated_box/pose/peak_head.py}
  - {Name: simplebaseline, In Collection: Rotated boxes, Config: configs/rotated_box/pose/simplebaseline.py}
  - {Name: simplebaseline_mobilenetv2, In Collection: Rotated boxes, Config: configs/rotated_box/pose/simplebaseline_mobilenetv2.py}
  - {Name: udp, In Collection: Rotated boxes, Config: configs/rotated_box/pose/udp.py}
  - {Name: centroid_topdown, In Collection: Few labels, Config: configs/centroid_topdown.py}
  - {Name: dilated_unet, In Collection: U-Net, Config: configs/dilated_unet.py}
  - {Name: fish_unet_nano, In Collection: U-Net, Config: configs/fish_unet_nano.py}
  - {Name: unet_dilated_tilted, In Collection: U-Net, Config: configs/unet/dilated_tilted.py}
  - {Name: unet_plain_tilted, In Collection: U-Net, Config: configs/unet/plain_tilted.py}
