import cv2
import numpy as np
import pytest

from mmfish.geometry.tracing import trace_mask
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.structures import Fish

# Depth over length at evenly spaced positions, from the snout to the tip of the tail.
BODY_FORMS = {
    "eel": [0.01, 0.05, 0.055, 0.06, 0.06, 0.06, 0.06, 0.06, 0.055, 0.045, 0.01],
    "pipefish": [0.008, 0.02, 0.025, 0.03, 0.035, 0.025, 0.02, 0.015, 0.012, 0.008, 0.02],
    "plaice": [0.03, 0.22, 0.4, 0.52, 0.58, 0.56, 0.45, 0.3, 0.1, 0.17, 0.18],
    "sole": [0.1, 0.28, 0.36, 0.39, 0.4, 0.38, 0.35, 0.3, 0.22, 0.12, 0.08],
    "turbot": [0.04, 0.33, 0.58, 0.72, 0.78, 0.74, 0.62, 0.4, 0.12, 0.2, 0.18],
    "butterflyfish": [0.03, 0.2, 0.45, 0.62, 0.68, 0.7, 0.68, 0.55, 0.12, 0.18, 0.24],
    "ray": [0.03, 0.3, 0.62, 0.66, 0.35, 0.16, 0.04, 0.03, 0.03, 0.02, 0.01],
    "yolk-sac fry": [0.05, 0.16, 0.28, 0.32, 0.25, 0.1, 0.08, 0.07, 0.05, 0.08, 0.06],
    "fry without fins": [0.03, 0.14, 0.18, 0.19, 0.19, 0.18, 0.16, 0.14, 0.11, 0.09, 0.08],
}


def measure_flags(mask, angle):
    matrix = cv2.getRotationMatrix2D((300, 300), angle, 1)
    outline = trace_mask(cv2.warpAffine(mask, matrix, (600, 600)) > 127)[0]
    fish = Fish.create(np.empty((1, 0, 2)), outlines=[[outline]])
    return FishMeasurer().measure_fish(fish, (600, 600), are_instances=True)[0].flags


@pytest.mark.parametrize("name", BODY_FORMS)
@pytest.mark.parametrize(("length", "angle"), [(500, 0), (200, 140)])
def test_body_form_is_not_odd(name, length, angle):
    x, depths = np.linspace(-0.5, 0.5, 11), np.array(BODY_FORMS[name])
    points = np.r_[np.c_[x, depths / 2], np.c_[x, -depths / 2][::-1]] * length + 300
    mask = cv2.fillPoly(np.zeros((600, 600), np.uint8), [points.round().astype(np.int32)], 255)
    assert "odd_shape" not in measure_flags(mask, angle)


OBJECTS = {
    "board": lambda mask: cv2.rectangle(mask, (100, 160), (500, 440), 255, -1),
    "square": lambda mask: cv2.rectangle(mask, (150, 150), (450, 450), 255, -1),
    "ruler": lambda mask: cv2.rectangle(mask, (60, 280), (540, 315), 255, -1),
    "pipe": lambda mask: cv2.line(mask, (100, 300), (500, 300), 255, 70),
    "wire": lambda mask: cv2.line(mask, (40, 300), (560, 300), 255, 2),
    "dish": lambda mask: cv2.circle(mask, (300, 300), 150, 255, -1),
    "lit area": lambda mask: cv2.ellipse(mask, (300, 300), (240, 160), 0, 0, 360, 255, -1),
    "bracket": lambda mask: cv2.polylines(
        mask, [np.int32([[450, 220], [120, 220], [120, 380], [450, 380]])], False, 255, 30
    ),
}


@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("angle", [0, 25])
def test_apparatus_is_odd(name, angle):
    flags = measure_flags(OBJECTS[name](np.zeros((600, 600), np.uint8)), angle)
    assert "odd_shape" in flags or (name == "bracket" and "touching" in flags)
