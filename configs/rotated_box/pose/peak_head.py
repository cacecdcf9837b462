# The second stage of rotated_topdown alone, for boxes without a heading, such as R-YOLO's. A fish
# that is predicted to face left is cropped again.
_base_ = ["../../_base_/rotated_crops.py"]

model = dict(
    backbone=dict(
        type="mmfish.TimmBackbone", name="mobilenetv4_conv_small.e2400_r224_in1k", strides=(8, 16)
    ),
    neck=dict(type="mmfish.TopDownFusion", in_channels=(64, 96), channels=64, out_channels=96),
    head=dict(type="mmfish.PeakHead"),
    learn_offset=True,
    test_cfg=dict(recut=True),
)
train_dataloader = dict(dataset=dict(prior=dict(crop_size=100)))
train_cfg = dict(max_iters=3000)
optim_wrapper = dict(optimizer=dict(type="mmfish.Muon", lr=4e-3, weight_decay=0.05, steps=3))
