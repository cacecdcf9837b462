from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmfish.geometry.points import compute_bounds
from mmfish.metrics.keypoints import (
    Matches,
    calibrate_score_threshold,
    match_fish,
    summarize_matches,
)
from mmfish.metrics.similarity import compute_oks, compute_pairwise_oks
from mmfish.shape.keypoint_stats import compute_keypoint_stats
from mmfish.structures import Fish


def build_coco_records(images):
    records = []
    for image_id, fish in enumerate(images):
        triples = np.dstack([np.nan_to_num(fish.keypoints), fish.visibility])
        for row in range(len(fish)):
            left, top, right, bottom = fish.boxes[row]
            record = {"image_id": image_id, "category_id": int(fish.categories[row])}
            record["keypoints"] = triples[row].ravel().tolist()
            if np.isfinite(fish.scores[row]):
                record["score"] = fish.scores[row]
            else:
                record |= {"id": len(records) + 1, "iscrowd": int(fish.crowd[row])}
                record |= {"area": fish.areas[row], "bbox": [left, top, right - left, bottom - top]}
                record["num_keypoints"] = int(fish.labeled[row].sum())
            records.append(record)
    return records


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_pycocotools(make_labels, seed):
    rng, image_labels, image_predictions = np.random.default_rng(seed), [], []
    for image in range(8):
        points = make_labels(count=5 * image, seed=10 * seed + image).concatenate_fish().keypoints
        count = len(points)
        species, crowd = rng.integers(2, size=count), rng.random(count) < 0.1
        visibility = rng.integers(3, size=(count, 6))
        visibility[crowd | (rng.random(count) < 0.1)] = 0
        areas, boxes = rng.uniform(1500, 3000, count), compute_bounds(points)
        image_labels.append(
            Fish.create(
                points,
                visibility=visibility,
                boxes=boxes,
                areas=areas,
                categories=species,
                crowd=crowd,
            )
        )
        rows = rng.integers(count or 1, size=6 * count)
        noise = rng.normal(size=(len(rows), 6, 2)) * rng.uniform(0, 8, (len(rows), 1, 1))
        scores = rng.random(len(rows))
        image_predictions.append(
            Fish.create(points[rows] + noise, scores=scores, categories=species[rows])
        )

    coco = COCO()
    coco.dataset = {"info": {}, "images": [{"id": image} for image in range(8)]}
    coco.dataset |= {
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": build_coco_records(image_labels),
    }
    coco.createIndex()
    evaluator = COCOeval(coco, coco.loadRes(build_coco_records(image_predictions)), "keypoints")
    evaluator.params.kpt_oks_sigmas, evaluator.params.maxDets = np.full(6, 0.06), [80]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]

    actual = summarize_matches(
        Matches.concatenate(list(map(match_fish, image_predictions, image_labels)))
    )
    expected = precision.mean(), precision[0].mean(), precision[5].mean()
    assert 0.1 < actual["AP"] < 0.9
    assert (actual["AP"], actual["AP50"], actual["AP75"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("count", [30, 200])
def test_identical_keypoints_score_1_without_areas_or_names(make_labels, count):
    ground_truth = make_labels(count=count, named=False).concatenate_fish()
    assert (
        summarize_matches(match_fish(replace(ground_truth, scores=np.ones(count)), ground_truth))[
            "AP"
        ]
        == 1
    )


def test_oks_without_area_is_rotation_invariant():
    horizontal, rotation = (
        np.array([[[0.0, 0], [50, 1], [100, 0]]]),
        np.sqrt(0.5) * np.array([[1, 1], [-1, 1]]),
    )
    scores = [
        compute_pairwise_oks(
            points + np.array([3, 4]), Fish.create(points, boxes=compute_bounds(points))
        ).item()
        for points in (horizontal, horizontal @ rotation)
    ]
    assert scores == pytest.approx([np.exp(-25 / (2 * 0.12**2 * 2500))] * 2)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_oks_averages_labeled_keypoints_of_arrays_and_tensors(library):
    convert = pytest.importorskip(library).asarray
    squared_distances = convert([[0.0, 4.0, 9.0], [1.0, 1.0, 1.0]])
    is_labeled = convert([[True, True, False], [False, False, False]])
    actual = compute_oks(squared_distances, 2.0, is_labeled)
    assert actual.tolist() == pytest.approx([(1 + np.exp(-1)) / 2, 0])


def test_valid_shape_fraction_excludes_permuted_keypoints(make_labels):
    labels = make_labels()
    shape, ground_truth = compute_keypoint_stats(labels).shape, labels.concatenate_fish()
    points = ground_truth.keypoints[shape.is_valid(ground_truth.keypoints)][:10]
    points[:3] = points[:3, [1, 4, 0, 5, 3, 2]]
    predictions = Fish.create(points, scores=np.ones(10))
    assert summarize_matches(match_fish(predictions, ground_truth, shape))["valid_shapes"] == 0.7


def test_calibrated_threshold_separates_true_and_false_positives(make_labels):
    ground_truth = make_labels(count=20).concatenate_fish()
    points = np.concatenate([ground_truth.keypoints, ground_truth.keypoints + 2000])
    predictions = Fish.create(points, scores=[0.8] * 20 + [0.6] * 20)
    assert calibrate_score_threshold(match_fish(predictions, ground_truth)) == pytest.approx(
        0.7, abs=0.02
    )


@pytest.mark.parametrize(
    ("true_scores", "false_scores", "expected"),
    [([0.8] * 100, [], 0.55), ([0.8] * 99 + [0.2], [], 0.55), ([0.2] * 100, [0.1] * 100, 0.2)],
    ids=["no false positive", "one weak fish", "low scores"],
)
def test_calibrated_threshold_is_low_only_for_a_better_f1(
    make_labels, true_scores, false_scores, expected
):
    ground_truth = make_labels(count=100).concatenate_fish()
    points = np.r_[ground_truth.keypoints, ground_truth.keypoints[: len(false_scores)] + 2000]
    predictions = Fish.create(points, scores=true_scores + false_scores)
    matches = Matches.concatenate(
        [match_fish(predictions[row::100], ground_truth[row]) for row in range(100)]
    )
    assert calibrate_score_threshold(matches) == pytest.approx(expected, abs=0.011)
