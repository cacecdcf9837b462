# HRNetv2-W18: the head sees all four resolutions.
_base_ = ["hrnet.py"]

model = dict(
    backbone=dict(
        extra=dict(
            stage2=dict(num_channels=(18, 36)),
            stage3=dict(num_channels=(18, 36, 72)),
            stage4=dict(num_channels=(18, 36, 72, 144), multiscale_output=True),
        )
    ),
    neck=dict(type="mmpose.FeatureMapProcessor", concat=True),
    head=dict(conv_out_channels=(270,), conv_kernel_sizes=(1,)),
)
