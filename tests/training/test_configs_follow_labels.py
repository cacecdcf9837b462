from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate

import mmfish.plugin  # noqa: F401
from mmfish.engine.configs import get_packaged_config, load_config
from mmfish.io.labels import read_labels
from mmfish.registry import DATASETS, MODELS
from mmfish.structures import Skeleton


def build_model_and_dataset(config, labels):
    dataset = DATASETS.build({**config.train_dataloader.dataset, "labels": labels})
    model = MODELS.build(config.model)
    model.adapt(dataset.prior)
    return model, dataset


@pytest.mark.parametrize(
    "config_name", ["anchor_fish_pico", "rotated_topdown", "fish_unet_nano", "r_yolo"]
)
def test_batch_without_fish_has_finite_loss_and_gradients(demo_set, config_name):
    labels = read_labels(demo_set / "train.json")
    model, dataset = build_model_and_dataset(load_config(get_packaged_config(config_name)), labels)
    index = next(index for index, frame in enumerate(labels.frames) if not len(frame.fish))
    loss = sum(model(**pseudo_collate([dataset[index], dataset[index]]), mode="loss").values())
    loss.backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    assert 0 < loss < np.inf
    assert gradients and all(gradient.isfinite().all() for gradient in gradients)


def test_keypoint_count_follows_the_labels_and_not_the_config(demo_set):
    labels, columns = read_labels(demo_set / "train.json"), [0, 1, 2, 3, 4, 5, 1]
    for frame in labels.frames:
        frame.fish.keypoints = frame.fish.keypoints[:, columns]
        frame.fish.visibility = frame.fish.visibility[:, columns]
    labels = replace(labels, skeleton=Skeleton((*labels.skeleton.names, "seventh")))
    config = load_config(get_packaged_config("rotated_topdown"))
    config.model.head.out_channels = 4
    model, dataset = build_model_and_dataset(config, labels)
    width, height = dataset.prior.crops.size
    _, keypoints, *_ = model.eval()([torch.zeros(height, width, 3, dtype=torch.uint8)])
    assert keypoints.shape == (1, 7, 2)


def test_code_and_point_losses_can_be_combined(demo_set):
    config = load_config(get_packaged_config("anchor_fish_nano"))
    config.model.head.loss_code = {"type": "mmfish.EncodedKeypointLoss"}
    model, dataset = build_model_and_dataset(config, read_labels(demo_set / "train.json"))
    losses = model(**pseudo_collate([dataset[0], dataset[0]]), mode="loss")
    assert torch.isfinite(losses["loss_code"] + losses["loss_points"])
