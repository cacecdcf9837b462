"""The predictors, with a stand-in network that locates colored dots exactly in any crop."""

from dataclasses import replace

import numpy as np
import pytest

from mmfish.geometry.conventions import from_mmrotate, to_mmrotate
from mmfish.geometry.points import to_xy
from mmfish.inference.topdown_predictor import CropPredictor, TopDownPredictor, TopDownSettings
from mmfish.shape.keypoint_stats import compute_keypoint_stats
from mmfish.structures import Fish, Frame, Skeleton

SHAPE = np.array([0.5, 0.1 - 0.12j, -0.5])


class DotReader:
    def __init__(self):
        self.batches = []

    def __call__(self, crops):
        count, height, width, _ = crops.shape
        xs, ys = ((np.arange(side) + 0.5) / side - 0.5 for side in (width, height))
        positions = np.einsum("nhwk,hw->nk", crops, xs + 1j * ys[:, None]) / crops.sum(axis=(1, 2))
        self.batches.append(positions)
        return [np.ones(count), to_xy(positions), np.ones((count, 3)), np.ones((count, 1))]


@pytest.fixture(scope="module")
def create_predictor(make_labels):
    labels = make_labels("side")
    fish = Fish.create(labels.concatenate_fish().keypoints[:, [0, 1, 3]])
    frames = [Frame(labels.source, 1000, 1000, fish, 1)]
    labels = replace(labels, frames=frames, skeleton=Skeleton(("snout", "dorsal", "tail")))

    def create(crop="level"):
        prior = compute_keypoint_stats(labels, crop=crop, crop_size=128)
        predictor_class = CropPredictor if crop == "whole" else TopDownPredictor
        return predictor_class(prior, TopDownSettings(recut=True, vote=True), DotReader())

    return create


def render_dots(degrees):
    points = 150.3 + 140.6j + 100 * np.exp(1j * np.radians(degrees)) * SHAPE
    cells = np.add.outer(1j * np.arange(280), np.arange(300)) + (0.5 + 0.5j)
    dots = 255 * np.exp(-(np.abs(cells[..., None] - points) ** 2) / 12)
    return dots.round().astype(np.uint8), to_xy(points)


def create_detector(boxes):
    count = len(boxes)
    predictions = Fish.create(np.empty((count, 0, 2)), rotated_boxes=boxes, scores=np.ones(count))
    return lambda image, min_score: predictions


@pytest.mark.parametrize("version", ["oc", "le90", "le135"])
@pytest.mark.parametrize(("heading", "box_angle"), [(30, 30), (210, 30), (90, 89), (90, -89)])
def test_keypoints_and_heading_are_recovered_from_an_undirected_box(
    create_predictor, version, heading, box_angle
):
    image, points = render_dots(heading)
    boxes = from_mmrotate(to_mmrotate(np.array([[151.0, 140, 104, 30, box_angle]]), version))
    predictor = create_predictor()
    predictions = predictor(image, 0.5, create_detector(boxes))
    assert predictions.keypoints[0] == pytest.approx(points, abs=0.05)
    assert predictions.headings[0] == pytest.approx(heading, abs=0.1)
    assert predictor.network.batches[-1][0, 0].real > 0.3, "the last crop has the head to the right"


def test_no_detections_yield_no_fish(create_predictor):
    predictor = create_predictor()
    assert len(predictor(render_dots(0)[0], 0.05, create_detector(np.empty((0, 5))))) == 0
    assert not predictor.network.batches


def test_crops_are_batched_and_duplicates_are_suppressed(create_predictor):
    predictor, boxes = create_predictor(), np.array([[150.0, 140, 100, 30, 20]] * 100)
    assert len(predictor(render_dots(20)[0], 0.5, create_detector(boxes))) == 1
    assert 1 < len(predictor.network.batches) <= 3


def test_crop_predictor_needs_no_detector(create_predictor):
    image, points = render_dots(10)
    predictor = create_predictor("whole")
    assert predictor(image, 0.5).keypoints[0] == pytest.approx(points, abs=0.2)
    [positions] = predictor.network.batches
    unflipped, mirrored = np.split(positions, 2)
    assert unflipped.real == pytest.approx(-mirrored.real, abs=0.002)
