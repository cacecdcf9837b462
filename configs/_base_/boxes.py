_base_ = ["runtime.py"]

train_dataloader = dict(
    num_workers=0,
    # One tensor per batch: each tensor from a loader worker holds a file descriptor.
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(type="mmfish.FishBoxDataset", split="train"),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(
        type="mmfish.FishBoxDataset", split="val", pipeline=[dict(type="mmfish.PackFishInputs")]
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="mmfish.RotatedBoxMetric")
test_evaluator = val_evaluator

default_hooks = dict(visualization=dict(type="mmfish.DrawFishHook"))
