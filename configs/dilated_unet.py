# The recipe of Yu et al., "Intelligent Measurement of Morphological Characteristics of Fish Using
# Improved U-Net". It needs a GPU. model.dilated=False gives their plain U-Net, and
# test_evaluator.method=paper-line their line fit.
_base_ = ["_base_/masks.py"]

_size = (1152, 864)

model = dict(type="mmfish.DilatedUNet", dilated=True, loss=dict(type="mmfish.MaskLoss"))

train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        prior=dict(photo_side=_size[0]),
        pipeline=[
            dict(type="mmfish.ResizeLongSide", size=_size),
            dict(type="mmfish.RandomContrast", factors=(0.5, 1.5)),
            dict(type="mmfish.RandomWarp", degrees=45, shift=0.02, zoom=0.01),
            dict(type="mmfish.PackMaskInputs"),
        ],
    ),
)

# 50 epochs of 600 steps, at a constant rate.
train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=30_000, val_interval=600)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=5e-6))
param_scheduler = [dict(type="mmfish.ProgressLR", warmup=0, decay=0)]
auto_scale_lr = dict(base_batch_size=2)
