"""Fish that are labeled only as "fish", among fish of named species."""

from dataclasses import replace

import numpy as np
import pytest
from mmengine.dataset import pseudo_collate

import mmfish
import mmfish.plugin
from mmfish.engine.configs import get_packaged_config, load_config
from mmfish.inference.pool import ModelPool
from mmfish.inference.species import UNKNOWN_CATEGORY, mark_unknown_species, select_classes
from mmfish.io.labels import read_labels
from mmfish.metrics.keypoints import compute_detection_rates, match_fish
from mmfish.registry import DATASETS, MODELS
from mmfish.training.validation.evaluation import evaluate_model


def assign_species(labels, pattern):
    """Repeat the category indices `pattern` over the fish of each frame."""
    for frame in labels.frames:
        frame.fish.categories[:] = np.resize(pattern, len(frame.fish))
    return replace(labels, categories=("fish", "cod", "trout"), category_ids=(1, 5, 9))


def test_unknown_species_is_not_a_class(demo_set):
    labels = select_classes(assign_species(read_labels(demo_set / "train.json"), [0, 1, 2]))
    assert (labels.categories, labels.category_ids) == (("cod", "trout"), (5, 9))
    assert labels.frames[0].fish.categories[:3].tolist() == [UNKNOWN_CATEGORY, 0, 1]


def test_one_named_species_is_not_assigned_to_every_fish(demo_set):
    labels = select_classes(assign_species(read_labels(demo_set / "train.json"), [0, 1]))
    assert (labels.categories, labels.category_ids) == (("fish",), (1,))


@pytest.mark.parametrize("config_name", ["anchor_fish_pico", "rotated_topdown", "r_yolo"])
def test_unknown_species_trains_geometry_but_no_class(demo_set, config_name):
    np.random.seed(0)
    labels = assign_species(read_labels(demo_set / "train.json"), [0, 1, 2])
    labels.frames[0].fish.categories[:] = 0
    config = load_config(get_packaged_config(config_name))
    dataset = DATASETS.build({**config.train_dataloader.dataset, "labels": labels})
    model = MODELS.build(config.model)
    model.adapt(dataset.prior)
    losses = model(**pseudo_collate([dataset[0] for _ in range(4)]), mode="loss")
    assert losses["loss_box" if config_name == "r_yolo" else "loss_points"] > 0
    sum(losses.values()).backward()

    assert tuple(dataset.prior.categories) == ("cod", "trout")
    output_layers = [
        (layer.bias.grad, getattr(owner, "widths", [len(layer.bias)]))
        for owner in model.modules()
        for layer in [getattr(owner, "regress", None) or getattr(owner, "judge", [None])[-1]]
        if layer is not None
    ]
    assert output_layers
    for gradient, widths in output_layers:
        gradient = gradient.view(-1, sum(widths))  # the last two outputs are the species logits
        assert gradient[:, :-2].any() and not gradient[:, -2:].any()


def test_any_predicted_species_matches_only_a_fish_of_unknown_species(demo_set):
    labels = mark_unknown_species(assign_species(read_labels(demo_set / "val.json"), [0, 1, 2]))
    ground_truth = labels.frames[0].fish[:3]
    predictions = replace(ground_truth, scores=np.ones(3), categories=np.array([2, 2, 2]))
    assert compute_detection_rates(match_fish(predictions, ground_truth), 0)["recall"] == 2 / 3


def test_model_without_species_is_scored_on_fish_of_every_species(keypoint_model, demo_set):
    pool = ModelPool(mmfish.load(keypoint_model))
    expected = evaluate_model(pool, read_labels(demo_set / "val.json")).metrics
    labels = assign_species(read_labels(demo_set / "val.json"), [0, 1, 2])
    assert evaluate_model(pool, labels).metrics == expected
    assert expected["AP50"] > 0.5
