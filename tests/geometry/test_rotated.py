import numpy as np
import pytest

from mmfish.geometry.conventions import from_mmrotate, from_upright, to_mmrotate
from mmfish.geometry.corners import rotated_to_corners
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.rotated import rotated_iou, rotated_nms


def sample_boxes(count, side=100, seed=0):
    low, high = (0, 0, 20, 4, -360), (side, side, 60, 30, 360)
    return np.random.default_rng(seed).uniform(low, high, (count, 5))


@pytest.mark.parametrize(
    ("a", "b", "iou"),
    [
        ((5, 5, 40, 10, 33), (5, 5, 40, 10, 33), 1),
        ((5, 5, 40, 10, 33), (5, 5, 10, 40, 303), 1),
        ((0, 0, 40, 10, 0), (20, 0, 40, 10, 0), 1 / 3),
        ((0, 0, 40, 10, 20), (0, 0, 40, 10, 110), 1 / 7),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, 45), 0.5**0.5),
        ((1, 1, 4, 2, 70), (0, 0, 40, 20, 10), 0.01),
        ((0, 0, 40, 10, 0), (0, 10, 40, 10, 0), 0),
        ((1e6, 1e6, 4, 2, 90), (1e6, 1e6 + 2, 4, 2, 90), 1 / 3),
        ((0, 0, 0, 0, 0), (0, 0, 40, 10, 0), 0),
        ((np.nan,) * 5, (0, 0, 40, 10, 0), 0),
    ],
)
def test_known_overlaps(a, b, iou):
    a, b = np.array([a], float), np.array([b], float)
    assert rotated_iou(a, b)[0, 0] == pytest.approx(iou, abs=1e-9)
    assert rotated_iou(b, a)[0, 0] == pytest.approx(iou, abs=1e-9)


def test_iou_matches_rasterized_iou():
    boxes = sample_boxes(20, side=40)
    masks = [fill_outline([4 * (c + 40)], 480, 480).ravel() for c in rotated_to_corners(boxes)]
    intersections = np.float32(masks) @ np.float32(masks).T
    areas = intersections.diagonal()
    union = areas[:, None] + areas - intersections
    assert rotated_iou(boxes, boxes) == pytest.approx(intersections / union, abs=0.01)
    assert rotated_iou(boxes, boxes, True) == pytest.approx(
        intersections / areas[:, None], abs=0.01
    )


def test_no_boxes():
    empty = np.empty((0, 5))
    assert rotated_iou(empty, sample_boxes(3)).shape == (0, 3)
    assert rotated_iou(sample_boxes(3), empty).shape == (3, 0)
    assert rotated_nms(empty, np.empty(0), 0.5).tolist() == []


@pytest.mark.parametrize("count", [40, 700])
def test_nms_is_greedy(count):
    boxes, scores = sample_boxes(count, side=count / 2), np.random.default_rng(1).random(count)
    overlaps, expected = rotated_iou(boxes, boxes), []
    for row in np.argsort(-scores):
        if (overlaps[row, expected] <= 0.2).all():
            expected.append(row)
    assert 1 < len(expected) < count
    assert rotated_nms(boxes, scores, 0.2).tolist() == expected


@pytest.mark.parametrize(
    ("version", "at_89", "at_minus_89"),
    [
        ("oc", (10, 40, -1), (40, 10, -89)),
        ("le90", (40, 10, 89), (40, 10, -89)),
        ("le135", (40, 10, 89), (40, 10, 91)),
    ],
)
def test_mmrotate_conversion_preserves_corners(version, at_89, at_minus_89):
    boxes = np.vstack([(0, 0, 40, 10, 89), (0, 0, 40, 10, -89), sample_boxes(200)])
    mmrotate_boxes = to_mmrotate(boxes, version)
    in_degrees = mmrotate_boxes * (1, 1, 1, 1, 180 / np.pi)
    assert in_degrees[:2, 2:] == pytest.approx(np.array([at_89, at_minus_89]))
    for converted in (in_degrees, from_mmrotate(mmrotate_boxes)):
        corners = np.sort(rotated_to_corners(converted), axis=1)
        assert corners == pytest.approx(np.sort(rotated_to_corners(boxes), axis=1))
    assert from_mmrotate(mmrotate_boxes)[:2] == pytest.approx(boxes[:2])


def test_from_upright_puts_long_side_first():
    boxes = from_upright(np.array([[0.0, 0, 40, 10], [0, 0, 10, 40]]))
    assert boxes.tolist() == [[20, 5, 40, 10, 0], [5, 20, 40, 10, -90]]
