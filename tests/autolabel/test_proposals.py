import numpy as np

from mmfish.autolabel.proposals import suppress_duplicate_masks
from mmfish.geometry.tracing import trace_mask
from mmfish.synthetic import Scene, Swimmer

SCENE = Scene([Swimmer(80, 60, 0, 90), Swimmer(125, 95, 90, 90)], (180, 150), "side")
FIRST, SECOND = SCENE.instances == 0, SCENE.instances == 1
WHOLE = SCENE.mask(0)
TAIL = WHOLE & (np.arange(180) < 55)


def suppress_masks(*masks):
    """The masks are in descending order of score."""
    outlines = [trace_mask(mask)[0] for mask in masks]
    return suppress_duplicate_masks(outlines, 1 - 0.1 * np.arange(len(masks)), FIRST.shape)


def test_merged_duplicate_and_partial_masks_are_suppressed():
    fish = suppress_masks(FIRST | SECOND, TAIL, WHOLE, SECOND, WHOLE)
    assert np.allclose(fish.scores, [0.8, 0.7]) and not fish.crowd.any()


def test_remainder_of_merged_mask_is_crowd_region():
    assert suppress_masks(FIRST | SECOND, WHOLE).crowd.tolist() == [False, True]


def test_whole_image_mask_is_dropped():
    assert not len(suppress_masks(np.ones_like(FIRST))) and not len(suppress_masks())
