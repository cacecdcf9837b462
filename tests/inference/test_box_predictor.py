import numpy as np
import pytest

from mmfish.geometry.conventions import to_mmrotate
from mmfish.geometry.corners import fit_rotated_box, rotated_to_corners
from mmfish.geometry.outlines import fill_outline, trace_outline
from mmfish.geometry.rotated import rotated_iou
from mmfish.inference.box_predictor import BoxPredictor, BoxSettings
from mmfish.inference.enhancement import enhance_image
from mmfish.shape.box_stats import BoxDatasetStats

PRIOR = BoxDatasetStats(
    ("fish",), (1,), 120, 40, 120, 0.5, True, False, rotated=True, clean_up=False
)


def detect_bright_blobs(pixels):
    """A perfect detector that, like a real one, detects each fish twice."""
    boxes = [fit_rotated_box(blob) for blob in trace_outline(pixels[0, ..., 0] > 127)] * 2
    boxes = to_mmrotate(np.reshape(boxes, (-1, 5)), "oc")
    return [np.full(len(boxes), 0.9), boxes, np.ones((len(boxes), 1))]


def test_each_fish_of_a_tiled_image_is_detected_once_at_its_position():
    boxes = np.array([(x, 150, 120, 40, x / 7) for x in (100, 1900, 2048, 2190, 4100, 4300)])
    image = 255 * fill_outline(rotated_to_corners(boxes), 4400, 300).astype(np.uint8)
    predictions = BoxPredictor(PRIOR, BoxSettings(), detect_bright_blobs)(
        np.dstack([image] * 3), 0.5
    )
    assert len(predictions) == len(boxes)
    assert rotated_iou(boxes, predictions.rotated_boxes).max(axis=1).min() > 0.88
    assert np.isnan(predictions.headings).all()


def test_no_detections_yield_no_fish():
    assert not len(
        BoxPredictor(PRIOR, BoxSettings(), detect_bright_blobs)(np.zeros((1, 1, 3), np.uint8), 0)
    )


def test_enhancement_removes_a_color_cast_brightens_and_sharpens():
    gray = np.tile(np.repeat([50, 90], 20), (40, 2))
    enhanced = enhance_image((gray[..., None] * (0.6, 1, 1.2)).round().astype(np.uint8)).astype(
        float
    )
    assert enhanced.mean(axis=(0, 1)) == pytest.approx([127] * 3, abs=4)
    row = enhanced[20, :, 1]
    assert row.max() > row[30] + 4 and row.min() < row[10] - 4


@pytest.mark.parametrize("level", [0, 255])
def test_enhancement_leaves_a_blank_image_unchanged(level):
    assert (enhance_image(np.full((5, 4, 3), level, np.uint8)) == level).all()
