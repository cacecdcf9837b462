import importlib
from dataclasses import replace

import numpy as np
import pytest

from mmfish.metrics.landmarks import compute_keypoint_errors, summarize_keypoint_errors
from mmfish.shape.keypoint_stats import compute_keypoint_stats
from mmfish.structures import HIDDEN, Fish


@pytest.fixture(scope="module")
def fish_and_stats(make_labels):
    labels = make_labels("top", count=200)
    return labels.concatenate_fish()[:10], compute_keypoint_stats(labels)


def evaluate_keypoints(predictions, ground_truth, stats, side=1000):
    return summarize_keypoint_errors(
        compute_keypoint_errors(predictions, ground_truth, stats, side), stats
    )


def test_metrics_match_mmpose(fish_and_stats):
    pytest.importorskip("torch")
    importlib.import_module("mmfish.plugin")  # makes MMPose importable
    from mmpose.evaluation import functional

    ground_truth, stats = fish_and_stats
    keypoints = ground_truth.keypoints.copy()
    keypoints[::3, 1] = np.nan
    ground_truth = Fish.create(keypoints, boxes=[[0, 0, 120, 80]] * 10)
    noise = np.random.default_rng(0).normal(0, 6, keypoints.shape)
    predicted = fish_and_stats[0].keypoints + noise
    actual = evaluate_keypoints(Fish.create(predicted[::-1]), ground_truth, stats)
    arguments = predicted, np.nan_to_num(keypoints), ground_truth.labeled
    lengths = np.linalg.norm(keypoints[:, 0] - keypoints[:, 2], axis=1)
    assert actual["EPE_px"] == pytest.approx(functional.keypoint_epe(*arguments))
    assert actual["NME"] == pytest.approx(
        functional.keypoint_nme(*arguments, np.c_[lengths, lengths])
    )
    # MMPose averages over each point first, which is the same when all are labeled.
    ground_truth = replace(fish_and_stats[0], boxes=ground_truth.boxes)
    actual, arguments = (
        evaluate_keypoints(Fish.create(predicted), ground_truth, stats),
        (predicted, ground_truth.keypoints, ground_truth.labeled),
    )
    _, pck, _ = functional.keypoint_pck_accuracy(*arguments, 0.05, np.full((10, 2), 120))
    assert 0 < actual["PCK@0.05"] == pytest.approx(pck)
    assert actual["AUC"] == pytest.approx(functional.keypoint_auc(*arguments, 30))


def test_reversed_and_missed_fish_lower_metrics(fish_and_stats):
    ground_truth, stats = fish_and_stats
    predicted = ground_truth.keypoints[:8].copy()
    predicted[:2] = predicted[:2, [0]] + predicted[:2, [2]] - predicted[:2]
    metrics = evaluate_keypoints(Fish.create(predicted), ground_truth, stats)
    assert metrics["head_end_right"] == 6 / 8
    assert metrics["head_tail_PCK@0.2"] == 6 / 10
    assert evaluate_keypoints(Fish.create_empty(4), ground_truth, stats)["PCK@0.2"] == 0


def test_visibility_f1(fish_and_stats):
    ground_truth, stats = fish_and_stats
    predictions = Fish.create(ground_truth.keypoints)
    predictions.visibility[:, 0] = HIDDEN
    assert evaluate_keypoints(predictions, ground_truth, stats)["visibility_F1"] == pytest.approx(
        2 * 30 / (30 + 40)
    )


def test_crop_is_always_matched_and_normalized_by_image_side(fish_and_stats, make_labels):
    ground_truth = fish_and_stats[0][0]
    stats = compute_keypoint_stats(make_labels("top"), crop="whole")
    metrics = evaluate_keypoints(
        Fish.create(ground_truth.keypoints + np.array([90, 0])), ground_truth, stats, side=500
    )
    assert (metrics["PCK@0.2"], metrics["PCK@0.05"]) == (1, 0)
    assert metrics["EPE_px"] == pytest.approx(90)
