# MMPose's top-down estimator with mmfish's PCA codec and shape variation loss.
_base_ = ["my_pose.py"]

_input_size = (128, 128)

model = dict(
    # The head flattens the last feature map: 96 channels of 8x8 cells.
    neck=None,
    head=dict(
        _delete_=True,
        type="mmfish.PCARegressionHead",
        in_channels=96 * 8 * 8,
        input_size=_input_size,
        codec=dict(type="mmfish.PCAKeypointCodec", frame="fish", num_components=6),
        loss_code=dict(type="mmfish.EncodedKeypointLoss"),
        loss_shape=dict(type="mmfish.ShapeVariationLoss", loss_weight=0.07),
    ),
)

# FishTrainLoop fits the shape model to the dataset.
train_cfg = dict(_delete_=True, type="mmfish.FishTrainLoop", max_iters=1000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
param_scheduler = [dict(type="mmfish.ProgressLR")]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=1000))
log_processor = dict(by_epoch=False)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadImage"),
            dict(type="GetBBoxCenterScale"),
            dict(type="RandomBBoxTransform", scale_factor=(0.9, 1.1), rotate_factor=180),
            dict(type="TopdownAffine", input_size=_input_size),
            dict(type="PackPoseInputs", pack_transformed=True),
        ]
    )
)
