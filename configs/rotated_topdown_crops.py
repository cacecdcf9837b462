# rotated_topdown for sets with one cropped fish an image. The image is the box, so there is no
# first stage.
_base_ = ["rotated_topdown.py"]

model = dict(
    detector=None,
    # Without a box, selecting the central fish needs the stride 32 features.
    backbone=dict(strides=(8, 16, 32)),
    neck=dict(in_channels=(64, 96, 960)),
    test_cfg=dict(vote=True),
)
train_dataloader = dict(
    batch_size=24,
    dataset=dict(
        prior=dict(crop="whole", crop_size=128),
        # A frontal view is an outlier of the shape model, but a valid label.
        drop_outliers=False,
        pipeline=[
            dict(type="mmfish.RandomTopDownCrops", count=1, error=0.05),
            dict(type="mmfish.RandomOcclusion", probability=0.25),
            dict(type="mmfish.ColorJitter"),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)
auto_scale_lr = dict(base_batch_size=24)
