from dataclasses import replace

import cv2
import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.structures import HIDDEN, UNLABELED, VISIBLE
from mmfish.synthetic import Scene, Swimmer, render_scene
from mmfish.synthetic.anatomy import ANATOMIES

both_views = pytest.mark.parametrize("view", ["side", "top"])


def get_keypoint(scene, name, row=0):
    return scene.fish.keypoints[row, scene.skeleton.get_index(name)]


@both_views
def test_seed_determines_scene(view):
    first, repeated, other = (render_scene(view=view, seed=seed) for seed in (3, 3, 4))
    assert first.pixels.shape == (256, 384, 3) and first.pixels.dtype == np.uint8
    np.testing.assert_array_equal(first.pixels, repeated.pixels)
    np.testing.assert_allclose(first.fish.keypoints, repeated.fish.keypoints, rtol=0, atol=1e-9)
    assert not np.array_equal(first.pixels, other.pixels)


def test_straight_fish_has_requested_position():
    scene = Scene([Swimmer(x=200.25, y=100, heading=90, length=80)])
    np.testing.assert_allclose(get_keypoint(scene, "snout"), [200.25, 140])
    np.testing.assert_allclose(get_keypoint(scene, "tail"), [200.25, 60])
    assert scene.fish.headings == [90]
    assert scene.fish.rotated_boxes[0, 2] == pytest.approx(80 * 1.085)


def test_the_left_fin_is_on_the_left_of_the_fish():
    scene = Scene([Swimmer(x=200, y=100, heading=270, length=80)], view="top")
    assert get_keypoint(scene, "left_fin")[0] < 200 < get_keypoint(scene, "right_fin")[0]
    assert scene.skeleton.pairs == ((1, 2),)


def test_side_view_has_both_reflections_with_dorsal_side_up():
    scene = render_scene((1280, 720), count=20, apart=True)
    assert {swimmer.mirrored for swimmer in scene.swimmers} == {False, True}
    assert scene.skeleton.pairs == ()
    for row in range(20):
        assert get_keypoint(scene, "dorsal_fin", row)[1] < get_keypoint(scene, "pelvic_fin", row)[1]


@both_views
def test_bending_keeps_the_length_and_the_heading(view):
    scene = render_scene((960, 640), view, count=12, apart=True, pitch=180)
    for row, swimmer in enumerate(scene.swimmers):
        assert np.abs(np.diff(swimmer.midline)).sum() == pytest.approx(scene.lengths[row])
        dx, dy = get_keypoint(scene, "snout", row) - get_keypoint(scene, "tail", row)
        assert np.hypot(dx, dy) < scene.lengths[row]
        assert np.degrees(np.arctan2(dy, dx)) % 360 == pytest.approx(scene.fish.headings[row])


@both_views
def test_to_body_inverts_to_image(view):
    outline = ANATOMIES[view].outline
    for swimmer in render_scene((2000, 2000), view, count=100, length=100).swimmers:
        u, v = swimmer.to_body(swimmer.to_image(outline))
        assert np.abs(u + 1j * v - outline).max() * 100 < 0.25


@pytest.mark.parametrize("heading", [0, 37, 180, 255])
def test_rendered_eye_matches_keypoint_with_subpixel_accuracy(heading):
    scene = Scene(
        [Swimmer(x=192.3, y=128.6, heading=heading, length=230, bend=20, appearance_index=4)]
    )
    y, x = np.indices((256, 384)) + 0.5
    eye = get_keypoint(scene, "eye")
    # The iris is a yellow ring on a gray fish.
    yellow = (scene.pixels[..., 0].astype(float) - scene.pixels[..., 2] - 10).clip(0)
    weights = yellow * (np.hypot(x - eye[0], y - eye[1]) < 7)
    center = [np.average(axis, weights=weights) for axis in (x, y)]
    np.testing.assert_allclose(center, eye, atol=0.15)


@both_views
def test_rendered_pixels_match_mask(view):
    for swimmer in render_scene(view=view, count=7, seed=2).swimmers:
        orange = Scene([replace(swimmer, appearance_index=5, haze=0.0)], view=view)
        # With haze=1 only the shadow is rendered.
        background = Scene([replace(swimmer, haze=1.0)], view=view)
        change = np.abs(orange.pixels.astype(int) - background.pixels).sum(axis=-1)
        mask = orange.mask(0).astype(np.uint8)
        assert (change[mask == 1] > 20).mean() > 0.99
        assert (change[cv2.dilate(mask, np.ones((7, 7))) == 0] <= 3).all()


@both_views
def test_masks_have_the_area_and_the_box_of_their_fish(view):
    scene = render_scene((1280, 720), view, count=4, length=250, apart=True)
    for row, fish in enumerate(zip(scene.fish.areas, scene.fish.boxes, strict=True)):
        y, x = np.nonzero(scene.instances == row)
        assert len(x) == pytest.approx(fish[0], rel=0.005)
        np.testing.assert_allclose([x.min(), y.min(), x.max() + 1, y.max() + 1], fish[1], atol=2.5)


def test_occluded_keypoints_are_hidden_and_out_of_bounds_are_unlabeled():
    occluded = Swimmer(x=45, y=100, heading=0, length=100)
    scene = Scene([occluded, Swimmer(x=95, y=100, heading=90, length=100)], view="top")
    assert scene.fish.visibility.tolist() == [[HIDDEN, *[VISIBLE] * 4, UNLABELED], [VISIBLE] * 6]
    assert scene.instances[100, 93] == 1 and scene.mask(0)[100, 93]
    assert scene.fish.boxes[0, 0] == 0


@both_views
def test_apart_prevents_overlap_and_border_contact(view):
    for seed in range(10):
        scene = render_scene((480, 320), view, count=6, apart=True, seed=seed)
        assert sum(scene.mask(row).astype(int) for row in range(6)).max() == 1
        assert (scene.fish.boxes[:, :2] > 0).all() and (scene.fish.boxes[:, 2:] < scene.size).all()


def test_too_many_fish_raise_error():
    with pytest.raises(MmfishError, match="do not fit in 100x100"):
        render_scene((100, 100), count=30, apart=True)


@both_views
def test_empty_scene_renders(view):
    scene = render_scene((33, 17), view, count=0)
    assert scene.pixels.shape == (17, 33, 3)
    assert scene.fish.keypoints.shape == (0, len(scene.skeleton), 2)
