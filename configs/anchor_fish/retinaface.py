# The paper's baseline: the same network, regressing coordinates from square anchors.
_base_ = ["../anchor_fish_vgg16.py"]

model = dict(
    head=dict(
        generator=dict(_delete_=True, type="mmfish.AnchorBoxGenerator", strides=(8, 16)),
        codec=dict(_delete_=True, type="mmfish.CoordinateKeypointCodec"),
        assigner=dict(type="mmfish.BoxOverlapAssigner", threshold=0.35),
        loss_shape=None,
    )
)
