import numpy as np
import pytest

from mmfish.metrics.masks import evaluate_outlines, summarize_masks

GROUND_TRUTH = np.zeros((200, 500), bool)
GROUND_TRUTH[50:100, 50:250] = True


def build_rectangle(left, top, right, bottom):
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def test_short_outline_has_known_errors():
    summary = summarize_masks(
        [evaluate_outlines([build_rectangle(50, 50, 230, 100)], GROUND_TRUTH)]
    )
    expected = {"IoU": 0.9, "accuracy": 0.99, "recall": 0.9, "missed": 0, "extra": 0}
    expected |= {"area_error_pct": 10, "length_error_pct": 10, "width_error_pct": 0}
    assert summary == pytest.approx(expected, rel=0.003, abs=1e-3)


def test_unmatched_fish_are_counted_and_empty_images_do_not_affect_iou():
    scores = [
        evaluate_outlines([build_rectangle(300, 120, 480, 170)], GROUND_TRUTH),
        evaluate_outlines([], GROUND_TRUTH & False),
    ]
    summary = summarize_masks(scores)
    assert (summary["IoU"], summary["missed"], summary["extra"]) == (0, 1, 1)
    assert "length_error_pct" not in summary
