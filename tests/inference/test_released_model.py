"""A model directory that mmfish 0.2.1 wrote; tests/fixtures/model_0.2.1/make.py made it."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
from mmengine.config import ConfigDict
from safetensors.numpy import load_file

import mmfish
import mmfish.plugin
from mmfish.apis.evaluate import evaluate
from mmfish.inference.model_directory import ModelDirectory
from mmfish.io.labels import read_labels
from mmfish.registry import MODELS
from mmfish.shape.keypoint_stats import compute_keypoint_stats
from mmfish.training.run import select_initial_weights
from mmfish.training.selection import select_model

FIXTURE = Path(__file__).parent.parent / "fixtures" / "model_0.2.1"


@pytest.fixture
def build_network(demo_set):
    """Build the fixture's stored config, for labels that `edit_labels` may change."""

    def build(edit_labels=lambda labels: None):
        config = ConfigDict(json.loads((FIXTURE / "model" / "config.json").read_text()))
        labels, network = read_labels(demo_set / "train.json"), MODELS.build(config.model)
        edit_labels(labels)
        network.adapt(compute_keypoint_stats(labels, **config.train_dataloader.dataset.prior))
        return network

    return build


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_predictions_are_unchanged(runtime):
    expected = json.loads((FIXTURE / "predictions.json").read_text())
    fish = mmfish.load(FIXTURE / "model", runtime).predict(FIXTURE / "image.png")
    assert len(fish) == len(expected["scores"]) > 0
    for name, values in expected.items():
        # Recorded on OpenCV 4.11. On OpenCV 5.1 and NumPy 2.5, mmfish 0.2.1 itself differs from
        # them by 0.055 px and 0.0005 in score.
        tolerance = 0.002 if name == "scores" else 0.1
        assert getattr(fish, name) == pytest.approx(np.array(values), abs=tolerance), name


def test_evaluate_warns_that_training_images_are_not_recorded(demo_set, caplog):
    assert evaluate(FIXTURE / "model", demo_set).image_count == 20
    assert "does not record its training images" in caplog.text


def test_init_loads_every_layer(build_network, caplog):
    caplog.set_level(logging.INFO, "mmfish")
    network = build_network()
    weights = select_initial_weights(network, ModelDirectory.open(FIXTURE / "model"))
    stored_keys = load_file(FIXTURE / "model" / "weights.safetensors").keys()
    assert weights.keys() | {"_extra_state"} == stored_keys == network.state_dict().keys()
    assert "loaded every layer" in caplog.text


def test_fine_tuning_selects_the_network_of_the_initial_model(demo_set, keypoint_model):
    labels = read_labels(demo_set / "train.json")
    released, current = map(ModelDirectory.open, (FIXTURE / "model", keypoint_model))
    assert select_model(None, labels, released) == "anchor_fish_nano"
    assert select_model(None, labels, current) == "anchor_fish_pico"


def test_init_names_the_layers_that_it_does_not_load(build_network, caplog):
    def add_species(labels):
        labels.categories, labels.category_ids = ("cod", "trout"), (1, 2)

    select_initial_weights(build_network(add_species), ModelDirectory.open(FIXTURE / "model"))
    [warning] = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert warning.getMessage().endswith(": detector.head.regress, second_look.head.regress")
