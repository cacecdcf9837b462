"""The detector of upright boxes, trained for seconds from random weights on rendered fish."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.dataset import default_collate
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mmfish
import mmfish.plugin
from mmfish.engine.configs import get_packaged_config, load_config
from mmfish.engine.export import export_model_parts
from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import write_image
from mmfish.registry import DATASETS, MODELS, OPTIMIZERS, TRANSFORMS
from mmfish.structures import Fish, Frame, LabelSet, Skeleton
from mmfish.synthetic import render_scene
from mmfish.training.model_writer import write_model
from mmfish.training.selection import select_model

STEP_COUNT = 120


@pytest.fixture(scope="module")
def box_set(tmp_path_factory):
    """Rendered fish with only boxes. In every other image they are tinted, as a second species."""
    directory = tmp_path_factory.mktemp("box_set")
    for split, seeds in {"train": range(16), "val": range(16, 22)}.items():
        frames = []
        for seed in seeds:
            scene = render_scene(view="side", count=3, seed=seed)
            path, category = directory / f"{seed}.jpg", seed % 2
            write_image(path, scene.pixels[..., ::-1] if category else scene.pixels)
            count = len(scene.fish)
            fish = Fish.create(
                np.empty((count, 0, 2)), boxes=scene.fish.boxes, categories=[category] * count
            )
            frames.append(Frame(path, *scene.size, fish, seed + 1))
        labels = LabelSet(directory, Skeleton(), frames, ("cod", "trout"), (3, 7))
        write_labels(labels, directory / f"{split}.json", "coco")
    return directory


def build_dataset_and_model(labels):
    config = load_config(get_packaged_config("fish_detector_nano"))
    config.merge_from_dict(
        {
            "model.refiner.head.feature_sides": (4, 2),
            "model.test_cfg.crop_size": 32,
            "train_dataloader.dataset.prior.min_input_side": 0,
            "train_dataloader.dataset.pipeline.0.size": 64,
        }
    )
    dataset = DATASETS.build({**config.train_dataloader.dataset, "labels": labels})
    model = MODELS.build(config.model)
    model.adapt(dataset.prior)
    return config, dataset, model


@pytest.fixture(scope="module")
def model_directory(box_set, tmp_path_factory):
    torch.manual_seed(0)
    np.random.seed(0)
    config, dataset, model = build_dataset_and_model(read_labels(box_set / "train.json"))
    optimizer = OPTIMIZERS.build({**config.optim_wrapper.optimizer, "params": model.parameters()})
    for step in range(STEP_COUNT):
        optimizer.param_groups[0]["lr"] = 0.015 * (1 - step / STEP_COUNT)
        losses = model(**default_collate([dataset[0] for _ in range(6)]), mode="loss")
        sum(losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()
    directory = tmp_path_factory.mktemp("detector") / "model"
    write_model(
        directory, export_model_parts(model, config), None, read_labels(box_set / "val.json")
    )
    return directory


def test_learns_boxes_and_species_and_agrees_with_pycocotools(
    model_directory, box_set, run_mmfish, tmp_path
):
    val_path, output_path = box_set / "val.json", tmp_path / "boxes.json"
    code, output, _ = run_mmfish("evaluate", model_directory, val_path, "--json")
    metrics = json.loads(output)
    assert code == 0 and metrics["AP50"] > 0.5 and "angle_error_deg" not in metrics
    assert list(metrics["species"]["metrics"]) == ["cod", "trout"]
    confusion = np.array(metrics["species"]["confusion"])
    assert confusion[:2].sum() == 18 and confusion.trace() >= 9

    options = "--out", output_path, "--min-score", 0.05, "--draw", tmp_path / "drawings"
    assert run_mmfish("predict", model_directory, val_path, *options)[0] == 0
    ground_truth = COCO(str(val_path))
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(output_path)), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[:2] == pytest.approx([metrics["AP"], metrics["AP50"]], abs=0.005)


def test_track_and_report_accept_the_boxes(model_directory, box_set, run_mmfish, tmp_path):
    frame = read_labels(box_set / "val.json").frames[0]
    (tmp_path / "frames").mkdir()
    for index in range(6):
        (tmp_path / "frames" / f"{index}.jpg").write_bytes(frame.path.read_bytes())
    options = "--fps", 10, "--out", tmp_path / "tracks.csv"
    assert run_mmfish("track", model_directory, tmp_path / "frames", *options)[0] == 0
    rows = list(csv.DictReader((tmp_path / "tracks.csv").read_text().splitlines()))
    fish_count = len(mmfish.load(model_directory).predict(frame.path))
    assert len({row["track_id"] for row in rows}) == fish_count > 0
    assert run_mmfish("report", tmp_path / "tracks.csv", "--out", tmp_path / "report.html")[0] == 0


def test_is_the_default_for_upright_boxes(box_set):
    labels = read_labels(box_set / "train.json")
    assert select_model(None, labels, None) == "fish_detector_nano"
    with pytest.raises(MmfishError, match="no rotated boxes, which r_yolo learns"):
        select_model("r_yolo", labels, None)


def test_a_batch_without_fish_has_finite_gradients(box_set):
    labels = read_labels(box_set / "train.json")
    _, dataset, model = build_dataset_and_model(labels)
    frames = [replace(frame, fish=frame.fish[:0]) for frame in labels.frames]
    dataset.labels = replace(dataset.labels, frames=frames)
    losses = model(**default_collate([dataset[0], dataset[1]]), mode="loss")
    sum(losses.values()).backward()
    assert losses["loss_box"] == 0 and losses["loss_score"] > 0
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_crop_boxes_enclose_the_fish_after_every_augmentation(tmp_path):
    image = np.zeros((300, 400, 3), np.uint8)
    image[100:130, 150:210] = 255
    write_image(tmp_path / "0.png", image)
    fish = Fish.create(np.empty((1, 0, 2)), boxes=[[150, 100, 210, 130]])
    labels = LabelSet(tmp_path, Skeleton(), [Frame(tmp_path / "0.png", 400, 300, fish, 1)])
    step = {"type": "mmfish.RandomUprightCrop", "degrees": 0}
    options = {"labels": labels, "pipeline": [step], "prior": {"rotated": False, "scale": 0.5}}
    dataset = DATASETS.build(
        {"type": "mmfish.UprightBoxDataset", "background_probability": 0, **options}
    )
    np.random.seed(0)
    for is_side_view in (True, False) * 10:
        dataset.prior = replace(dataset.prior, upright=is_side_view)
        crop = dataset[0]
        rows, columns = np.nonzero(crop["img"][..., 0] > 127)
        expected = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert crop["gt_bboxes"][0] == pytest.approx(expected, abs=1.1)


@pytest.mark.parametrize("empty_probability", [0, 1])
def test_clutter_keeps_exactly_the_fish_that_stay_labeled(empty_probability):
    np.random.seed(0)
    options = {"probability": 1, "empty_probability": empty_probability}
    crop = TRANSFORMS.build({"type": "mmfish.RandomClutter", **options})(
        {
            "img": np.full((128, 128, 3), (255, 0, 255), np.uint8),
            "gt_bboxes": np.array([[40, 50, 80, 70]], np.float32),
            "gt_bboxes_labels": np.array([0]),
            "gt_ignore_flags": np.array([False]),
        }
    )
    is_original = (crop["img"] == (255, 0, 255)).all(axis=2)
    assert is_original.mean() < 0.8
    assert is_original[50:70, 40:80].all() == bool(len(crop["gt_bboxes"])) != empty_probability
