"""The pyramid and the refinement of upright boxes, with thresholding in place of the networks."""

import cv2
import numpy as np
import pytest

from mmfish.inference.upright_box_predictor import UprightBoxPredictor, UprightBoxSettings
from mmfish.shape.box_stats import BoxDatasetStats

SETTINGS = UprightBoxSettings(refined_box_weight=1)


def find_bright_boxes(image):
    stats = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[2][1:]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(np.float32)


def build_predictor(largest, input_shapes):
    def run_detector(images):
        input_shapes.append(images.shape[1:3])
        boxes = find_bright_boxes(images[0])
        return np.ones(len(boxes), np.float32), boxes

    def run_refiner(crops):
        boxes = np.array([find_bright_boxes(crop)[0] for crop in crops])
        relative_boxes = (boxes / SETTINGS.crop_size - 0.5) * SETTINGS.crop_context
        return np.ones(len(crops)), relative_boxes, np.ones((len(crops), 1))

    prior = BoxDatasetStats(("fish",), (1,), 50, 20, largest, 0.5, True, True, False, False)
    return UprightBoxPredictor(prior, SETTINGS, run_detector, run_refiner)


def test_each_size_is_detected_once_across_levels_and_tiles():
    boxes = np.array([[100, 60, 124, 72], [1990, 100, 2110, 160], [400, 400, 1000, 640]])
    image = np.zeros((800, 2400, 3), np.uint8)
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = 255
    fish = build_predictor(600, [])(image, 0.5)
    actual = fish.boxes[np.argsort(fish.rotated_boxes[:, 2])]
    assert actual.shape == boxes.shape
    assert (np.abs(actual - boxes).max(axis=1) < 0.03 * (boxes[:, 2] - boxes[:, 0])).all()


@pytest.mark.parametrize(("largest", "level_count"), [(100, 1), (300, 2), (600, 3)])
def test_coarser_levels_run_only_if_the_labels_have_large_fish(largest, level_count):
    input_shapes = []
    fish = build_predictor(largest, input_shapes)(np.zeros((480, 640, 3), np.uint8), 0.5)
    assert len(fish) == 0 and len(input_shapes) == level_count
