custom_imports = dict(imports=["mmfish.plugin"])
default_scope = "mmengine"

# Point these at your data: --cfg-options labels=PATH. Without labels a config runs on the demo
# fish. Without val_labels it validates on the set's own val split, or holds a part out.
labels = None
val_labels = None

val_cfg = dict(type="mmfish.FishValLoop")
test_cfg = dict(type="mmfish.FishTestLoop")
param_scheduler = [dict(type="mmfish.ProgressLR")]

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=100, log_metric_by_epoch=False),
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=500, max_keep_ckpts=2),
)
custom_hooks = [dict(type="mmfish.SafeCheckpointHook")]
log_processor = dict(by_epoch=False, window_size=50)
env_cfg = dict(mp_cfg=dict(opencv_num_threads=0), dist_cfg=dict(backend="nccl"))
randomness = dict(seed=0, diff_rank_seed=True)
