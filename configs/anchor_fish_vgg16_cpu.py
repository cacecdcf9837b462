# The paper's network, codec and losses, scaled down to train in minutes on a CPU: small rotated
# crops, a frozen VGG16, and Muon.
_base_ = ["anchor_fish_vgg16.py"]

# At this scale the paper's threshold is under a stride, and leaves one positive a fish.
model = dict(
    backbone=dict(frozen_layers=13),
    head=dict(assigner=dict(threshold=0.35)),
    test_cfg=dict(candidate_score=0.3, vote=True),
)
train_dataloader = dict(
    batch_size=6,
    dataset=dict(
        prior=dict(fish_pixels=52),
        pipeline=[
            dict(type="mmfish.RandomFishCrop", size=64, zoom=1.1, foreground_probability=0.85),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)
train_cfg = dict(max_iters=900, val_interval=900)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="mmfish.Muon", lr=0.012, steps=3))
auto_scale_lr = dict(base_batch_size=6)
