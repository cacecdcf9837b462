import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import mmfish
from mmfish.apis.evaluate import evaluate
from mmfish.apis.export import export
from mmfish.engine.configs import get_packaged_config
from mmfish.errors import MmfishError
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.sampling import ImagePyramid
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.frames import read_frame
from mmfish.io.media.images import write_image
from mmfish.shape.keypoint_stats import compute_keypoint_stats, is_cropped
from mmfish.structures import Fish, Frame


@pytest.fixture(scope="module")
def crops(demo_set, tmp_path_factory):
    """The demo fish, each cropped along its axis, facing left or right."""
    directory = tmp_path_factory.mktemp("crops")
    for split, count in (("train", 150), ("val", 20)):
        labels, frames = read_labels(demo_set / f"{split}.json"), []
        shape = compute_keypoint_stats(labels).shape
        for frame in labels.frames:
            image, fish = (
                ImagePyramid(read_frame(frame)),
                frame.fish[frame.fish.labeled.all(axis=1)],
            )
            pose = shape.fit_transforms(fish.keypoints)
            for points, center, axis in zip(fish.keypoints, pose.centers, pose.axes, strict=True):
                step, path = (
                    (-1) ** len(frames) * axis / 80,
                    directory / f"{split}{len(frames)}.png",
                )
                write_image(path, image.extract_crop(center, step, 1j * step, (96, 64)))
                local = to_xy((to_complex(points) - center) / step + (48 + 32j))
                frames.append(Frame(path, 96, 64, Fish.create([local]), len(frames) + 1))
            if len(frames) >= count:
                break
        write_labels(replace(labels, frames=frames), directory / f"{split}.json", "coco")
    return directory


def test_only_sets_of_crops_are_detected_as_crops(crops, demo_set):
    scenes = read_labels(demo_set / "train.json")
    single = replace(scenes, frames=[replace(f, fish=f.fish[:1]) for f in scenes.frames])
    assert [is_cropped(s) for s in (read_labels(crops / "train.json"), scenes, single)] == [1, 0, 0]


def test_crop_model_learns_the_head_end_and_rejects_blank_images(crops, run_tool, tmp_path):
    config, val = get_packaged_config("rotated_topdown_crops"), crops / "val.json"
    options = (
        *(f"labels={crops / 'train.json'}", "train_cfg.max_iters=130"),
        *("train_dataloader.batch_size=16", "train_dataloader.dataset.prior.crop_size=64"),
        "train_dataloader.dataset.pipeline.0.empty_probability=0.15",
    )
    run_tool("train.py", config, "--work-dir", tmp_path, "--no-validate", "--cfg-options", *options)
    export(config, tmp_path / "iter_130.pth", tmp_path / "model")
    metrics = evaluate(tmp_path / "model", val).metrics
    assert metrics["PCK@0.05"] > 0.8
    assert metrics["head_end_right"] > 0.95
    model = mmfish.load(tmp_path / "model")
    assert [len(model.predict(np.full((64, 96), gray, np.uint8))) for gray in (0, 128)] == [0, 0]


def test_rotated_topdown_learns_both_stages(demo_set, run_tool, tmp_path):
    config = get_packaged_config("rotated_topdown")
    options = f"labels={demo_set}", "train_cfg.max_iters=120"
    options += ("train_dataloader.dataset.prior.crop_size=64",)
    run_tool("train.py", config, "--work-dir", tmp_path, "--no-validate", "--cfg-options", *options)
    metrics = export(config, tmp_path / "iter_120.pth", tmp_path / "model", demo_set).metrics
    assert metrics["AP50"] > 0.7
    assert metrics["PCK@0.05"] > 0.6
    assert metrics["head_end_right"] > 0.9
    with pytest.raises(MmfishError, match=r"All 60 images .* trained this model"):
        evaluate(tmp_path / "model", demo_set / "train.json")


def test_both_stages_export_to_one_directory_that_commands_accept(run_mmfish, demo_set, tmp_path):
    model, photo = tmp_path / "model", demo_set / "val" / "0001.jpg"
    options = "--model", "rotated_topdown", "--minutes", 0.05, "--images", 5, "--out", model
    code, stdout, _ = run_mmfish("train", demo_set, *options)
    assert (code, "5 to train on" in stdout) == (0, True)
    assert {path.name for path in model.glob("*.onnx")} == {"detector.onnx", "pose.onnx"}
    assert run_mmfish("predict", model, photo, "--out", tmp_path / "fish.json")[0] == 0
    assert run_mmfish("measure", photo, "--model", model, "--out", tmp_path / "fish.csv")[0] == 0


def test_learning_curve_of_crops_uses_the_crop_model_and_resumes(run_mmfish, crops, tmp_path):
    labels = shutil.copytree(crops, tmp_path / "labels") / "train.json"
    out = tmp_path / "curve"
    command = "curve", labels, "--val", labels.with_name("val.json"), "--out", out
    assert run_mmfish(*command, "--minutes", 0.02, "--images", 10)[0] == 0
    code, stdout, _ = run_mmfish(*command, "--minutes", 0.02, "--images", 10, "--images", 20)
    assert (code, stdout.count("Training")) == (0, 1)
    rows = list(csv.DictReader((out / "curve.csv").read_text().splitlines()))
    assert [row["images"] for row in rows] == ["10", "20"]
    stored = json.loads((out / "default-20" / "metrics.json").read_text())
    assert float(rows[1]["AP50"]) == stored["AP50"]
    assert mmfish.load(out / "default-20").takes_crops
    assert (out / "curve.png").exists()
    assert "(minutes)" in run_mmfish(*command, "--minutes", 1)[2]

    content = json.loads(labels.read_text())
    content["annotations"][0]["keypoints"][2] = 1  # the point is now hidden
    labels.write_text(json.dumps(content))
    code, stdout, _ = run_mmfish(*command, "--minutes", 0.02, "--images", 10)
    assert (code, stdout.count("Training")) == (0, 1)
    assert (out / "previous-1" / "default-20" / "model.json").exists()
