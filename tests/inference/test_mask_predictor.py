import cv2
import numpy as np
import pytest

from mmfish.inference.mask_predictor import MaskDatasetStats, MaskPredictor
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.synthetic import Scene, Swimmer

SIZE = 1500, 1100


def predict_mask(mask, image_side=300, patch_size=(320, 160)):
    """Run the predictor with a network that classifies bright pixels as fish."""
    predictor = MaskPredictor(
        MaskDatasetStats(image_side, 128), patch_size, lambda x: [x[..., 0] / 12.75 - 10]
    )
    return predictor(np.dstack([mask * np.uint8(255)] * 3))


def compute_centroid(outline):
    moments = cv2.moments(outline.astype(np.float32))
    return [moments[name] / moments["m00"] for name in ("m10", "m01")]


def test_refinement_measures_each_fish_at_full_resolution():
    scene = Scene([Swimmer(450, 400, 40, 700, girth=1.7), Swimmer(1100, 800, 250, 400)], SIZE)
    predictions = predict_mask(scene.instances >= 0)
    assert predictions.areas == pytest.approx(scene.fish.areas, rel=0.003)
    assert predictions.rotated_boxes[:, 2] == pytest.approx(
        scene.fish.rotated_boxes[:, 2], rel=0.006
    )
    assert predictions.headings == pytest.approx([40, 250], abs=3)
    for [outline], [expected] in zip(predictions.outlines, scene.fish.outlines, strict=True):
        assert compute_centroid(outline) == pytest.approx(compute_centroid(expected), abs=0.3)


def test_refinement_separates_fish_that_the_coarse_pass_merges():
    mask = np.zeros(SIZE[::-1], bool)
    mask[300:420, 200:800] = mask[425:545, 300:1000] = True
    assert len(predict_mask(mask, 100, None)) == 1
    assert predict_mask(mask, 100).areas == pytest.approx([700 * 120, 600 * 120], rel=0.01)


def test_fish_on_the_border_is_flagged_as_cut():
    predictions = predict_mask(Scene([Swimmer(1400, 500, 20, 600)], SIZE).instances >= 0)
    assert "cut" in FishMeasurer().measure_fish(predictions, SIZE)[0].flags


@pytest.mark.parametrize("shape", [(480, 640), (1, 1), (3, 4000)])
def test_blank_image_has_no_fish(shape):
    assert len(predict_mask(np.zeros(shape, bool))) == 0
