import numpy as np
import pytest

from mmfish.morphometry.snout import is_snout_hidden
from mmfish.synthetic import Scene, Swimmer


@pytest.mark.parametrize("bend", [0, 50])
def test_whole_snout_is_not_hidden(bend):
    scene = Scene([Swimmer(250, 100, 0, 340, bend=bend)], (500, 200), "side")
    assert not is_snout_hidden(scene.pixels, scene.fish.outlines[0][0])


def test_outline_that_ends_at_the_eye_has_a_hidden_snout():
    scene = Scene([Swimmer(250, 100, 0, 340)], (500, 200), "side")
    eye_x = scene.fish.keypoints[0, 1, 0]
    outline = scene.fish.outlines[0][0].clip(0, [eye_x + 9, 200])
    assert is_snout_hidden(scene.pixels, outline)
    assert not is_snout_hidden(np.full_like(scene.pixels, 90), outline)  # no eye
