_base_ = ["runtime.py"]

train_dataloader = dict(
    num_workers=0,
    # One tensor per batch: each tensor from a loader worker holds a file descriptor.
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(type="mmfish.FishDataset", split="train"),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(
        type="mmfish.FishDataset", split="val", pipeline=[dict(type="mmfish.PackFishInputs")]
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="mmfish.FishKeypointMetric", sigma=0.06, max_detections=80)
test_evaluator = val_evaluator

default_hooks = dict(
    visualization=dict(type="mmfish.DrawFishHook"),
    badcase=dict(type="mmfish.DrawFishHook", max_f1=0.5, metric_type="accuracy"),
)
