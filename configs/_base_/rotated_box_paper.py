# Section 3.1 of the paper, for all its detectors: Adam at 0.0005, batches of 16 at 256x256, and
# 120 epochs of its 1,541 images.
_base_ = ["boxes.py"]

train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        prior=dict(fish_pixels=64),
        pipeline=[
            dict(type="mmfish.RandomBoxCrop", size=256, degrees=0),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackBoxInputs"),
        ],
    ),
)

train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=11500, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=5e-4))
auto_scale_lr = dict(base_batch_size=16)
