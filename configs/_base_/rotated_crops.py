# The keypoint stage of Lin et al.: 256 px crops aligned to boxes without a heading, batches of 16,
# and Adam. It is evaluated on the ground truth boxes unless model.detector_folder is set. For
# single-fish crops, set train_dataloader.dataset.prior.crop=whole.
_base_ = ["keypoints.py"]

model = dict(type="mmfish.TopDownFish")

train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        prior=dict(crop="level", crop_size=(256, 256)),
        pipeline=[
            dict(
                type="mmfish.RandomTopDownCrops",
                count=1,
                reverse_probability=0.5,
                flip_probability=0.5,
            ),
            dict(type="mmfish.PackFishInputs"),
        ],
    ),
)
val_evaluator = [
    dict(type="mmfish.FishKeypointMetric"),
    dict(type="mmfish.FishLandmarkMetric", min_score=0),
]
test_evaluator = val_evaluator

# 120 epochs of the paper's 1,000 crops.
train_cfg = dict(type="mmfish.FishTrainLoop", max_iters=7500, val_interval=2500)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=5e-4))
auto_scale_lr = dict(base_batch_size=16)
