"""The detectors of boxes, on red and green bars, which a small network learns in seconds."""

import csv
import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from experiment_tables.plan import build_row_config
from experiment_tables.table import read_table
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS, MODELS
from mmengine.structures import BaseDataElement, InstanceData

import mmfish
import mmfish.plugin
from mmfish.apis.export import export
from mmfish.engine.configs import load_checkpoint
from mmfish.errors import MmfishError
from mmfish.geometry.conventions import from_mmrotate
from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.rotated import rotated_iou
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import read_image, write_image
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

CONFIGS = Path(__file__).parents[2] / "configs"
TABLES = [CONFIGS / "rotated_box/detect" / f"table{n}.yml" for n in ("1_upright", "2_rotated")]
ROWS = {row.cells["Model"]: row for table in TABLES for row in read_table(table, True).rows}
needs_mmrotate = pytest.mark.skipif(not find_spec("mmrotate"), reason="needs MMRotate")


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    directory, random, frames = tmp_path_factory.mktemp("bars"), np.random.default_rng(0), []
    for index in range(20):
        boxes = random.uniform((30, 30, 40, 12, -90), (40, 66, 52, 16, 90), (2, 5))
        boxes[1, 0] += 60
        image, species = np.full((96, 128, 3), 30, np.uint8), random.permutation(2)
        for corners, channel in zip(rotated_to_corners(boxes), species, strict=True):
            image[fill_outline([corners], 128, 96), channel] = 230
        write_image(directory / f"{index}.png", image)
        fish = Fish.create(np.empty((2, 0, 2)), rotated_boxes=boxes, categories=species)
        frames.append(Frame(directory / f"{index}.png", 128, 96, fish, index))
    labels = LabelSet(directory, Skeleton(), frames, ("red", "green"), (1, 2))
    write_labels(labels, directory / "labels.json", "coco")
    return directory / "labels.json"


def build_dataset(labels, *pipeline, **prior):
    options = {"labels": labels, "pipeline": pipeline, "prior": prior}
    return DATASETS.build({"type": "mmfish.FishBoxDataset", **options})


def rasterize_boxes(sample, rows=slice(None)):
    corners = rotated_to_corners(from_mmrotate(sample["gt_bboxes"][rows]))
    return fill_outline(corners, *sample["img"].shape[1::-1])


@pytest.mark.parametrize(
    "augmentation",
    [None, *(pytest.param(t, marks=needs_mmrotate) for t in ("mosaic", "mixup", "flips", "scale"))],
)
def test_augmented_boxes_align_with_pixels(bars, augmentation):
    np.random.seed(0)
    augmentations = (
        [{"type": "mmfish.DetectionAugmentation", augmentation: True}] if augmentation else []
    )
    crop = {"type": "mmfish.RandomBoxCrop", "size": 192, "foreground_probability": 0}
    dataset, shared, either = build_dataset(read_labels(bars), crop, *augmentations), 0, 0
    for index in range(20):
        sample = dataset[index]
        assert sample["img"].shape == (192, 192, 3)
        for species in (0, 1):
            rows = sample["gt_bboxes_labels"] == species
            bright = sample["img"][..., species].astype(int) - sample["img"][..., 2] > 70
            shared += (bright & rasterize_boxes(sample, rows)).sum()
            either += (bright | rasterize_boxes(sample, rows)).sum()
    # The mosaic and the zoom drop a box whose centre leaves the picture.
    assert shared / either > (0.75 if augmentation in ("mosaic", "scale") else 0.85)


def test_boxes_are_derived_from_keypoints(make_labels):
    labels = make_labels(count=50)
    assert build_dataset(labels).prior.size == pytest.approx(100, rel=0.1)
    labels.frames[0].fish = Fish.create(np.full((1, 6, 2), np.nan), boxes=[(0, 0, 9, 9)])
    with pytest.raises(MmfishError, match="no fish with a rotated box"):
        build_dataset(labels).prior.format_summary()


def test_boxes_from_masks_exclude_small_components(tmp_path):
    box = np.array([[60.0, 40, 80, 20, 30]])
    mask = fill_outline(rotated_to_corners(box), 128, 96)
    mask[2, 120] = True
    write_image(tmp_path / "images" / "a.png", np.zeros((96, 128, 3), np.uint8))
    write_image(tmp_path / "masks" / "a.png", mask * np.uint8(255))
    [frame] = build_dataset(read_labels(tmp_path)).labels.frames
    assert frame.fish.rotated_boxes == pytest.approx(box, abs=1.5)


@pytest.mark.parametrize("name", ROWS)
def test_each_detector_trains_with_and_without_fish_and_predicts(bars, name):
    config = Config(build_row_config(ROWS[name]))
    if "mmrotate" in repr(config.model):
        pytest.importorskip("mmrotate")
    labels, options = read_labels(bars), config.train_dataloader.dataset
    dataset = DATASETS.build({**options, "labels": labels})
    model = MODELS.build(config.model)
    model.adapt(dataset.prior)
    blank = replace(labels, frames=[replace(labels.frames[0], fish=Fish.create_empty(0))])
    empty = DATASETS.build({**options, "labels": blank})
    empty.prior = dataset.prior
    for source in (dataset, empty):
        loss = model.parse_losses(model(**pseudo_collate([source[0], source[0]]), mode="loss"))[0]
        loss.backward()
        assert 0 < loss < torch.inf
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    predictions = model.eval().build_predictor()(read_image(labels.frames[0].path), 0)
    assert np.isfinite(predictions.rotated_boxes).all()


@needs_mmrotate
@pytest.mark.parametrize("name", ["R-YOLO", "R-CenterNet"])
def test_crowd_region_is_excluded_from_loss(bars, name):
    model = MODELS.build(Config(build_row_config(ROWS[name])).model)
    model.adapt(build_dataset(read_labels(bars)).prior)
    boxes = np.float32([[32, 32, 80, 80, 0]])
    instances = InstanceData(boxes=boxes, categories=np.int64([0]), ignored=np.array([True]))
    crowd = [BaseDataElement(gt_instances=instances)]
    losses = model([torch.randint(256, (64, 64, 3), dtype=torch.uint8)], crowd, mode="loss")
    assert not any(losses.values())


@pytest.fixture(scope="module")
def trained(bars, run_tool, tmp_path_factory):
    pytest.importorskip("mmrotate")
    work = tmp_path_factory.mktemp("r_yolo")
    config = Config.fromfile(CONFIGS / "r_yolo.py")
    config.merge_from_dict(
        {
            "model.backbone.widen_factor": 0.125,
            "model.backbone.deepen_factor": 0.1,
            "model.neck": {"in_channels": (32, 64), "out_channels": 32},
            "model.head.in_channels": 32,
            "train_dataloader.dataset.prior.fish_pixels": 32,
            "train_dataloader.dataset.pipeline.0.size": 64,
            "train_cfg.max_iters": 200,
            "optim_wrapper.optimizer.lr": 0.02,
            "labels": str(bars),
        }
    )
    config.dump(work / "config.json")
    run_tool("train.py", work / "config.json", "--work-dir", work)
    export(work / "config.json", work / "iter_200.pth", work / "model", val=bars)
    return work


def test_r_yolo_learns_boxes_and_species(trained, bars, run_mmfish):
    code, out, _ = run_mmfish("evaluate", trained / "model", bars, "--json")
    metrics = json.loads(out)
    assert code == 0
    assert metrics["F1"] > 0.9 and metrics["mean_IoU"] > 0.7 and metrics["angle_error_deg"] < 8


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_exported_predictions_match_torch(trained, bars, runtime):
    pytest.importorskip(runtime)
    model = MODELS.build(Config.fromfile(trained / "config.json").model)
    model.load_state_dict(load_checkpoint(trained / "iter_200.pth")["state_dict"])
    image = np.tile(read_image(bars.with_name("0.png")), (2, 3, 1))[:-5, :-3]
    exported = mmfish.load(trained / "model", runtime)
    expected, predictions = (
        model.eval().build_predictor()(image, exported.min_score),
        exported.predict(image),
    )
    assert len(predictions) == len(expected) >= 10
    assert rotated_iou(expected.rotated_boxes, predictions.rotated_boxes).max(axis=1).min() > 0.99


def test_predict_writes_the_boxes(trained, bars, run_mmfish, tmp_path):
    out = tmp_path / "fish.csv"
    assert run_mmfish("predict", trained / "model", bars.with_name("0.png"), "--out", out)[0] == 0
    rows = sorted(csv.DictReader(out.read_text().splitlines()), key=lambda r: float(r["box_x_px"]))
    names = "box_x_px", "box_y_px", "box_length_px", "box_width_px", "box_angle_deg"
    boxes = np.array([[row[name] for name in names] for row in rows], float)
    ground_truth = read_labels(bars).frames[0].fish.rotated_boxes
    assert rotated_iou(boxes, ground_truth).diagonal().min() > 0.6


def test_measure_rejects_box_model(trained, bars, run_mmfish, tmp_path):
    options = "--model", trained / "model", "--out", tmp_path / "fish.csv"
    code, _, error = run_mmfish("measure", bars.with_name("0.png"), *options)
    assert code == 1 and "predicts only boxes" in error


@needs_mmrotate
def test_rotated_boxes_train_r_yolo_by_default(bars, run_mmfish, tmp_path):
    arguments = "train", bars, "--out", tmp_path / "model", "--minutes", 0.02
    code, _, error = run_mmfish(*arguments, "--head", "snout")
    assert code == 1 and "r_yolo learns boxes, and takes no head" in error
    code, out, _ = run_mmfish(*arguments, "--scale", 0.5)
    assert code == 0 and "model: r_yolo" in out and "angle_error_deg" in out
    assert mmfish.load(tmp_path / "model").prior.scale == 0.5
