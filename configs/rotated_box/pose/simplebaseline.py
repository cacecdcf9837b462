_base_ = ["../../_base_/rotated_crops.py"]

model = dict(
    backbone=dict(type="mmpose.ResNet", depth=50),
    head=dict(
        type="mmpose.HeatmapHead",
        decoder=dict(type="MSRAHeatmap", input_size=(256, 256), heatmap_size=(64, 64), sigma=2),
    ),
)
