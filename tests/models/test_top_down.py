from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate

import mmfish.plugin  # noqa: F401
from mmfish.datasets import FishDataset
from mmfish.datasets.transforms.topdown import _draw_quarter_turn_count
from mmfish.engine.configs import get_packaged_config, load_config
from mmfish.engine.export import export_model_parts
from mmfish.errors import MmfishError
from mmfish.geometry.points import to_complex
from mmfish.models.heads.mmpose_head import MMPoseHead
from mmfish.models.pose_estimators.keypoint_network import KeypointNetwork
from mmfish.registry import MODELS
from mmfish.shape.crops import CropSettings

SMALL = {
    "type": "mmfish.TimmBackbone",
    "name": "test_convnext",
    "strides": (16,),
    "pretrained": False,
}
SIZES = {"input_size": (64, 64), "heatmap_size": (16, 16)}
HEADS = {
    "msra": ("HeatmapHead", {"type": "MSRAHeatmap", "sigma": 2, **SIZES}, 2.01),
    "dark": ("HeatmapHead", {"type": "MSRAHeatmap", "sigma": 2, "unbiased": True, **SIZES}, 0.1),
    "udp": (
        "HeatmapHead",
        {"type": "UDPHeatmap", "sigma": 1.5, "blur_kernel_size": 5, **SIZES},
        0.1,
    ),
    "regression": ("RegressionHead", {"type": "RegressionLabel"}, 1e-3),
}


@pytest.mark.parametrize("name", HEADS)
def test_mmpose_head_targets_decode_to_labels(name, monkeypatch):
    kind, codec, tolerance = HEADS[name]
    locator = KeypointNetwork(SMALL, {"type": f"mmpose.{kind}", "decoder": codec})
    locator.build_head(3, (128, 96))
    adapter, encoded_samples = locator.head, []
    assert isinstance(adapter, MMPoseHead)
    monkeypatch.setattr(
        adapter.head, "loss", lambda _, samples, __: encoded_samples.extend(samples) or {}
    )
    points = torch.rand(4, 3, 2, generator=torch.Generator().manual_seed(0)) * 0.4 - 0.2
    adapter.loss([points], points, torch.ones(4, 3, dtype=bool))
    if kind == "HeatmapHead":
        perfect = torch.stack([sample.gt_fields.heatmaps for sample in encoded_samples])
    else:
        perfect = torch.cat(
            [sample.gt_instance_labels.keypoint_labels for sample in encoded_samples]
        )
    monkeypatch.setattr(adapter.head, "forward", lambda _: perfect)
    # The plain heatmap rounds to a cell of 4 px, and so is right only to half of one.
    assert ((adapter([points]) - points) * torch.tensor([128, 96])).abs().max() < tolerance


def build_dataset(demo_set, crop, **options):
    steps = [{"type": "mmfish.RandomTopDownCrops", **options}, {"type": "mmfish.PackFishInputs"}]
    return FishDataset(steps, labels=demo_set, prior={"crop": crop, "crop_size": 64})


@pytest.mark.parametrize("crop", ["level", "upright", "fixed", "whole"])
def test_crop_targets_preserve_chirality(demo_set, crop):
    np.random.seed(0)
    data = build_dataset(demo_set, crop, count=30, reverse_probability=0.5)
    names = data.prior.skeleton
    crops = data[0]["data_samples"].patches
    points = to_complex(crops.points[crops.labeled.all(axis=1)])
    (left, right), ground_truth = (
        names.pairs[0],
        to_complex(data.labels.concatenate_fish().keypoints),
    )

    def sides(fish):
        axes = fish[:, names.head] - fish[:, names.tail]
        return np.sign(((fish[:, left] - fish[:, right]) * axes.conj()).imag)

    assert len(points) > 10
    assert set(sides(points)) == {np.nanmedian(sides(ground_truth))}
    assert np.mean(np.abs(points.view(float)) < 0.5) > 0.85


@pytest.mark.parametrize(("window", "expected"), [((96, 64), {0, 2}), ((70, 64), {0, 1, 2, 3})])
def test_only_square_images_get_quarter_turns(window, expected):
    np.random.seed(0)
    prior = SimpleNamespace(upright=False, crops=CropSettings("whole", (64, 64), window))
    assert {_draw_quarter_turn_count(prior) for _ in range(50)} == expected


def test_cascade_estimates_and_corrects_errors():
    from mmfish.models.pose_estimators.cascade import CascadeStage

    torch.manual_seed(0)
    head = {
        "type": "mmpose.RegressionHead",
        "loss": {"type": "MSELoss", "use_target_weight": True},
        "decoder": {"type": "RegressionLabel"},
    }
    stage = CascadeStage(KeypointNetwork(SMALL, head), sigma=0.5)
    # A linear network is enough to find a dot.
    stage.locator.extract_features = lambda crops: (crops.flatten(1),)
    stage.build_head(2, (8, 8))
    optimizer = torch.optim.Adam(stage.locator.head.parameters(), 0.003)
    cells = (torch.arange(64) + 0.5) / 64 - 0.5

    def batch():
        points = torch.tensor([[-0.3, 0], [0.3, 0]]) + 0.03 * torch.randn(32, 2, 2)
        x, y = ((cells - points[..., axis, None]).square() for axis in (0, 1))
        dots = (-(x[:, :, None] + y[..., None]) / 0.005).exp().sum(dim=1, keepdim=True)
        errors = torch.tensor([0.02, 0]) + 0.02 * torch.randn(32, 2, 2)
        return dots.repeat(1, 3, 1, 1), points, errors

    known = torch.ones(32, 2, dtype=bool)
    for _ in range(250):
        crops, points, errors = batch()
        losses, *_ = stage.loss(crops, points, known, errors, known)
        optimizer.zero_grad()
        losses["loss_kpt"].backward()
        optimizer.step()
    assert stage.error_mean.numpy() == pytest.approx(np.array([[0.02, 0]] * 2), abs=0.003)
    assert stage.error_variance.sqrt().numpy() == pytest.approx(0.02, abs=0.003)
    assert (stage(crops, points + errors) - points).abs().mean() < 0.6 * errors.abs().mean()


def test_export_needs_first_stage_and_traceable_decoder(demo_set, keypoint_model):
    config, data = (
        load_config(get_packaged_config("rotated_topdown")),
        build_dataset(demo_set, "level"),
    )

    def build(head, **first):
        model = MODELS.build(
            {"type": "mmfish.TopDownFish", "backbone": SMALL, "head": head, **first}
        )
        model.adapt(data.prior)
        assert torch.isfinite(sum(model(**pseudo_collate([data[0]]), mode="loss").values()))
        return model

    peaks = {"type": "mmfish.PeakHead"}
    heatmaps = {"type": "mmpose.HeatmapHead", "decoder": HEADS["msra"][1]}
    heatmaps |= {"deconv_out_channels": (8, 8), "deconv_kernel_sizes": (4, 4)}
    with pytest.raises(MmfishError, match="needs a first stage"):
        export_model_parts(build(peaks), config)
    with pytest.raises(MmfishError, match="cannot be exported"):
        export_model_parts(build(heatmaps, detector_folder=keypoint_model), config)
    parts = export_model_parts(build(peaks, detector_folder=keypoint_model), config)
    assert parts.files["detector.onnx"] == (keypoint_model / "detector.onnx").read_bytes()
    assert parts.settings["first_stage"]["kind"] == "keypoints"
