import csv

import numpy as np
import pytest

import mmfish
import mmfish.plugin
from mmfish.apis.evaluate import evaluate
from mmfish.apis.export import export
from mmfish.apis.measure import measure
from mmfish.errors import MmfishError
from mmfish.io.media.images import write_image
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.synthetic import Scene, Swimmer

SCENE = Scene([Swimmer(200, 120, 30, 260), Swimmer(420, 350, 210, 200)], (640, 480))


def test_exported_mask_model_is_evaluated_and_measures(threshold_model, tmp_path):
    model = threshold_model
    photos, out = tmp_path / "set", tmp_path / "fish.csv"
    for directory in ("images", "masks"):
        write_image(photos / directory / "a.png", (SCENE.instances >= 0) * np.uint8(255))
        write_image(photos / directory / "blank.png", np.zeros((480, 640), np.uint8))
    metrics = evaluate(model, photos).metrics
    assert (metrics["IoU"], metrics["missed"], metrics["extra"]) == (pytest.approx(1, 0.01), 0, 0)

    summary = measure([photos], out, model=model, scale=ScaleSource.from_options(mm_per_px=2))
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["species"] for row in rows] == ["perch", "perch"]
    assert [float(row["area_mm2"]) for row in rows] == pytest.approx(4 * SCENE.fish.areas, rel=0.01)
    assert summary.without_fish == [str(photos / "images" / "blank.png")]
    with pytest.raises(MmfishError, match="keypoint model"):
        measure([photos], out, model=model, distances=out)


def test_nano_graph_matches_torch_at_any_size(export_mask_model, tmp_path):
    model, directory = export_mask_model(tmp_path, "fish_unet_nano")
    network = mmfish.load(directory).predictor.network
    for height, width in ((160, 320), (96, 64)):
        pixels = np.ascontiguousarray(SCENE.pixels[None, :height, :width])
        assert network(pixels)[0] == pytest.approx(
            model.build_predictor().network(pixels)[0], abs=1e-3
        )


def test_fish_unet_nano_learns(demo_set, run_tool, tmp_path):
    options = (
        *(f"labels={demo_set}", "train_cfg.max_iters=80", "train_dataloader.batch_size=8"),
        *("model.patch_size=(128,64)", "train_dataloader.dataset.pipeline.0.size=(128,64)"),
        "train_dataloader.dataset.pipeline.0.coarse_probability=0.4",
        "train_dataloader.dataset.prior.fish_pixels=80",
    )
    config = mmfish.config_path("fish_unet_nano")
    run_tool("train.py", config, "--work-dir", tmp_path, "--no-validate", "--cfg-options", *options)
    resolved_config, checkpoint = tmp_path / "fish_unet_nano.py", tmp_path / "iter_80.pth"
    metrics = export(resolved_config, checkpoint, tmp_path / "model", demo_set).metrics
    assert metrics["IoU"] > 0.7
    assert metrics["length_error_pct"] < 8
