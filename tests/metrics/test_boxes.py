import numpy as np
import pytest

from mmfish.metrics.boxes import concatenate_box_matches, match_boxes, summarize_boxes
from mmfish.structures import Fish


def build_fish(rotated, **columns):
    return Fish.create(np.empty((len(rotated), 0, 2)), rotated_boxes=rotated, **columns)


def evaluate_boxes(predictions, ground_truth, min_score=0.5, **options):
    return summarize_boxes(
        concatenate_box_matches([match_boxes(predictions, ground_truth, **options)]), min_score
    )


def test_identical_boxes_score_1_beyond_max_detections():
    school = build_fish([(50 * i, 0, 40, 10, 7 * i) for i in range(130)], scores=np.ones(130))
    metrics = evaluate_boxes(school, school)
    assert metrics.pop("angle_error_deg") == pytest.approx(0)
    assert metrics == pytest.approx(dict.fromkeys(metrics, 1))


def test_metrics_match_known_values():
    ground_truth = build_fish([(0, 0, 40, 10, 0), (100, 0, 40, 10, 0), (200, 0, 40, 10, 0)])
    boxes = [(0, 0, 40, 10, 0), (500, 0, 40, 10, 0), (100, 0, 40, 6.2, 0), (200, 0, 40, 10, 0)]
    metrics = evaluate_boxes(build_fish(boxes, scores=[0.9, 0.8, 0.7, 0.1]), ground_truth)
    assert [metrics[name] for name in ("precision", "recall", "F1")] == pytest.approx([2 / 3] * 3)
    assert metrics["mean_IoU"] == pytest.approx(0.81)
    assert metrics["AP50"] == pytest.approx((34 + 67 * 3 / 4) / 101)
    assert metrics["AP75"] == pytest.approx((34 + 33 / 2) / 101)
    assert metrics["AP"] == pytest.approx(0.3 * metrics["AP50"] + 0.7 * metrics["AP75"])


@pytest.mark.parametrize("box", [(40, 10, -89), (40, 10, 271), (10, 40, 1)])
def test_angle_error_wraps_around(box):
    metrics = evaluate_boxes(
        build_fish([(0, 0, *box)], scores=[1]), build_fish([(0, 0, 40, 10, 89)])
    )
    assert metrics["angle_error_deg"] == pytest.approx(2)


def test_crowds_and_fish_with_only_an_upright_box_are_ignored():
    unknown = (np.nan,) * 5
    ground_truth = build_fish(
        [(0, 0, 40, 10, 0), unknown, unknown],
        boxes=[(-20, -5, 20, 5), (100, 0, 300, 200), (400, 0, 440, 40)],
        crowd=[False, True, False],
    )
    boxes = [(0, 0, 40, 10, 0), (150, 50, 40, 10, 0), (250, 90, 40, 10, 9), (420, 20, 48, 10, 45)]
    metrics = evaluate_boxes(build_fish(boxes, scores=[0.6, 0.7, 0.8, 0.9]), ground_truth)
    assert metrics["F1"] == metrics["AP50"] == 1


def test_duplicate_or_wrong_species_is_false_positive():
    ground_truth, duplicates = (
        build_fish([(0, 0, 40, 10, 0)]),
        build_fish([(0, 0, 40, 10, 0)] * 2, scores=[1, 1]),
    )
    assert evaluate_boxes(duplicates, ground_truth)["precision"] == 0.5
    assert (
        evaluate_boxes(build_fish([(0, 0, 40, 10, 0)], scores=[1], categories=[1]), ground_truth)[
            "F1"
        ]
        == 0
    )


def test_upright_mode_uses_upright_targets():
    ground_truth = build_fish([(20, 20, 48, 8, 45)], boxes=[(0, 0, 40, 40)])
    predictions = build_fish([(20, 20, 40, 40, 0)], scores=[1])
    assert evaluate_boxes(predictions, ground_truth, rotated=False)["mean_IoU"] == pytest.approx(1)
    assert evaluate_boxes(predictions, ground_truth)["F1"] == 0


def test_no_predictions_give_worst_metrics():
    metrics = evaluate_boxes(Fish.create_empty(0), build_fish([(0, 0, 40, 10, 0)]))
    assert (metrics["AP"], metrics["mean_IoU"], metrics["angle_error_deg"]) == (0, 0, 90)
