from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement

import mmfish.plugin  # noqa: F401
from mmfish.datasets import FishMaskDataset
from mmfish.inference.mask_predictor import NO_CATEGORY_ID
from mmfish.inference.pool import ModelPool
from mmfish.io.media.images import write_image
from mmfish.models.segmentors import DilatedUNet
from mmfish.structures import Frame, LabelSet
from mmfish.synthetic import Scene, Swimmer
from mmfish.synthetic.anatomy import ANATOMIES
from mmfish.training.validation.evaluation import evaluate_model

SIZE = 640, 480
SCENE = Scene([Swimmer(200, 120, 30, 260), Swimmer(420, 350, 210, 200)], SIZE)
PIPELINE = [{"type": "mmfish.ResizeLongSide", "size": SIZE}, {"type": "mmfish.PackMaskInputs"}]


def create_labels(directory, annotation):
    """Two white fish on black. The first has an outline, and the second only `annotation`."""
    write_image(directory / "fish.png", (SCENE.instances >= 0) * np.uint8(255))
    fish = SCENE.fish[[0, 1]]
    fish.crowd[1] = annotation == "crowd"
    if annotation not in ("crowd", "outline"):
        fish.outlines[1] = None
        for name in {"boxes", "rotated_boxes"} - {annotation}:
            getattr(fish, name)[1] = np.nan
    frame = Frame(directory / "fish.png", *SIZE, fish, 1)
    return LabelSet(directory, ANATOMIES["side"].skeleton, [frame])


@pytest.mark.parametrize("annotation", ["boxes", "rotated_boxes", "keypoints", "crowd"])
def test_fish_without_an_outline_is_neither_foreground_nor_background(tmp_path, annotation):
    mask = FishMaskDataset(PIPELINE, labels=create_labels(tmp_path, annotation))[0][
        "data_samples"
    ].gt_mask
    assert (mask[SCENE.instances == 0] == 1).mean() > 0.98
    assert (mask[SCENE.instances == 1] == -1).mean() > 0.98
    assert (mask == 0).mean() > 0.7


def test_ignored_pixels_have_no_gradient():
    model = DilatedUNet(channels=2, loss={"type": "mmfish.MaskLoss", "dice": 1, "extent": 1})
    logits, mask = torch.zeros(1, 32, 32, requires_grad=True), torch.zeros(32, 32, dtype=torch.int8)
    mask[:8], mask[20:] = 1, -1
    model.compute_logits = lambda images: logits
    sum(
        model(
            [torch.zeros(32, 32, 3)], [BaseDataElement(gt_mask=mask.numpy())], mode="loss"
        ).values()
    ).backward()
    assert torch.equal(logits.grad[0] == 0, mask < 0)


def test_prediction_on_a_box_only_fish_is_not_an_error(threshold_model, tmp_path):
    metrics = evaluate_model(ModelPool(threshold_model), create_labels(tmp_path, "boxes")).metrics
    assert (metrics["IoU"], metrics["extra"]) == (pytest.approx(1, abs=0.02), 0)


@pytest.mark.parametrize(
    ("categories", "expected"), [([1, 1], ("ling", 7)), ([0, 1], ("fish", NO_CATEGORY_ID))]
)
def test_mask_model_names_a_species_only_if_it_trained_on_one(tmp_path, categories, expected):
    labels = create_labels(tmp_path, "outline")
    labels.frames[0].fish.categories[:] = categories
    labels = replace(labels, categories=("cod", "ling"), category_ids=(3, 7))
    assert FishMaskDataset(labels=labels).prior.get_category() == expected
