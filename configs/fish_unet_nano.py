# The default mask model. One small network detects fish in the downscaled image, then segments each
# one again in an aligned patch of the full-resolution image.
_base_ = ["_base_/masks.py"]

_patch_size = (320, 160)

model = dict(
    type="mmfish.FishUNet",
    backbone=dict(
        type="mmfish.TimmBackbone",
        name="mobilenetv4_conv_small.e2400_r224_in1k",
        strides=(4, 8, 16, 32),
    ),
    channels=(32, 48, 64, 64),
    patch_size=_patch_size,
    loss=dict(type="mmfish.MaskLoss", dice=1.0, extent=0.6),
)

train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        prior=dict(fish_pixels=128),
        pipeline=[
            dict(type="mmfish.RandomMaskCrop", size=_patch_size),
            dict(type="mmfish.RandomMaskClutter", probability=0.25, empty_probability=0.6),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackMaskInputs"),
        ],
    ),
)

train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=4000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type="mmfish.Muon", lr=2e-3, weight_decay=0.05))
auto_scale_lr = dict(base_batch_size=4)
