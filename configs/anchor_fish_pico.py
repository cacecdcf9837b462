# The default model: anchor_fish_nano with a pruned backbone, a narrower neck, and a refinement
# stage whose cells vote for the keypoints.
_base_ = ["anchor_fish_nano.py"]

_backbone = dict(
    block_count=3,
    normalize=False,
    pruned_channels={"conv_stem": 16, "blocks.1.0.conv": 64, "blocks.2.0.pw_exp.conv": 128},
)

model = dict(
    backbone=_backbone,
    neck=dict(channels=48, out_channels=96),
    head=dict(in_channels=96, proposals_only=True),
    second_look=dict(
        backbone=_backbone, head=dict(type="mmfish.VotingRefinementHead", vote_channels=64)
    ),
)

# The options of `RandomFishCrop`, `RandomFishPatches` and `RandomKeypointClutter`.
_base_.train_dataloader.dataset.pipeline[0].crossing_probability = 0.7
_base_.train_dataloader.dataset.pipeline[1].count = 6
_base_.train_dataloader.dataset.pipeline[3].update(probability=0.09, patch_probability=0.13)

optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.6)}))
