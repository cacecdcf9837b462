# HRNet-W32.
_base_ = ["simplebaseline.py"]


def _stage(modules, channels, block="BASIC"):
    return dict(
        num_modules=modules,
        num_branches=len(channels),
        block=block,
        num_blocks=(4,) * len(channels),
        num_channels=channels,
    )


_stages = dict(
    stage1=_stage(1, (64,), "BOTTLENECK"),
    stage2=_stage(1, (32, 64)),
    stage3=_stage(4, (32, 64, 128)),
    stage4=_stage(3, (32, 64, 128, 256)),
)
del _stage

model = dict(
    backbone=dict(_delete_=True, type="mmpose.HRNet", extra=_stages),
    head=dict(deconv_out_channels=None),
)
