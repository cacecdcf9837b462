from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from mmfish.autolabel import background as background_module
from mmfish.autolabel.background import NoBackgroundError, fit_background, preprocess_frame
from mmfish.autolabel.blobs import find_blobs
from mmfish.autolabel.subtraction import measure_tails, subtract_background
from mmfish.geometry.midline import fit_midline
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.polylines import compute_polyline_length
from mmfish.synthetic import Scene, Swimmer

SIZE = 256, 192


@cache
def render_scenes(speed):
    """Two fish swim in opposite directions, and one moves at `speed` pixels per frame."""
    return [
        Scene(
            [
                Swimmer(x=50 + 13 * index, y=35, heading=0, length=60),
                Swimmer(x=120 + speed * index, y=95, heading=0, length=60),
                Swimmer(x=205 - 13 * index, y=155, heading=180, length=60),
            ],
            SIZE,
            "top",
            frame=index,
        )
        for index in range(12)
    ]


def draw_silhouettes(scene, fish, floor):
    image = np.full((*SIZE[::-1], 3), floor, np.uint8)
    image[scene.instances >= 0] = fish
    return image


def compute_ious(predictions, scene):
    masks = [fill_outline(outline, *SIZE) for outline in predictions.outlines]
    expected_masks = [scene.mask(row) for row in range(len(scene.swimmers))]
    assert len(masks) == len(expected_masks)
    return [
        max((m & expected).sum() / (m | expected).sum() for m in masks)
        for expected in expected_masks
    ]


def fit_images(images):
    return fit_background([preprocess_frame(image) for image in images])


@pytest.mark.parametrize("speed", [0, 2], ids=["static", "slow"])
@pytest.mark.parametrize(("fish", "floor"), [(40, 190), (200, 50)], ids=["darker", "lighter"])
def test_resting_fish_is_segmented_and_removed_from_background(speed, fish, floor):
    images = [draw_silhouettes(scene, fish, floor) for scene in render_scenes(speed)]
    background = fit_images(images)
    for index in (0, 11):
        assert (
            min(
                compute_ious(
                    subtract_background(background, images[index]), render_scenes(speed)[index]
                )
            )
            > 0.8
        )


def test_shadows_pebbles_and_flicker_are_not_fish():
    gains = np.resize([0.85, 1, 1.1], 12)
    images = [
        cv2.convertScaleAbs(s.pixels, alpha=g) for s, g in zip(render_scenes(2), gains, strict=True)
    ]
    assert (
        min(compute_ious(subtract_background(fit_images(images), images[3]), render_scenes(2)[3]))
        > 0.6
    )


def test_static_objects_with_fish_brightness_stay_in_background():
    images = [
        draw_silhouettes(replace(s, swimmers=s.swimmers[::2]), 40, 190) for s in render_scenes(0)
    ]
    for image in images:
        cv2.circle(image, (60, 80), 9, (40, 40, 40), -1)
        image[110:118, 20:240] = 40
    assert len(subtract_background(fit_images(images), images[0])) == 2


def test_large_frames_are_downscaled_and_outlines_are_full_size(monkeypatch):
    monkeypatch.setattr(background_module, "MAX_WORKING_PIXELS", 20_000)
    images = [draw_silhouettes(scene, 40, 190) for scene in render_scenes(2)]
    assert (
        min(compute_ious(subtract_background(fit_images(images), images[0]), render_scenes(2)[0]))
        > 0.65
    )


def test_occluded_frame_gives_none():
    images = [draw_silhouettes(scene, 40, 190) for scene in render_scenes(2)]
    covered = images[0].copy()
    covered[:, :110] = 90
    assert subtract_background(fit_images(images), covered) is None


def test_panning_camera_is_rejected():
    images = [np.roll(s.pixels, 9 * index, axis=(0, 1)) for index, s in enumerate(render_scenes(2))]
    with pytest.raises(NoBackgroundError, match="the camera or the scene moves"):
        fit_images(images)


def test_shaking_camera_over_uniform_floor_is_rejected():
    images = [draw_silhouettes(scene, 40, 190) for scene in render_scenes(2)]
    for index, image in enumerate(images):
        image[:, : 10 + 7 * index % 24] = 20
    with pytest.raises(NoBackgroundError, match="the camera or the scene moves"):
        fit_images(images)


def test_static_clip_is_rejected():
    with pytest.raises(NoBackgroundError, match="nothing moves"):
        fit_images([render_scenes(2)[0].pixels] * 8)


def test_diagonally_adjacent_blobs_are_separate():
    mask = np.zeros((30, 30), bool)
    mask[5:15, 5:15] = mask[15:20, 15:25] = True
    assert [blob.area for blob in find_blobs(mask)] == [100, 50]


def test_fish_of_few_pixels_are_found():
    images = [
        cv2.resize(
            draw_silhouettes(scene, 40, 190), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA
        )
        for scene in render_scenes(2)
    ]
    assert len(subtract_background(fit_images(images), images[0])) == 3


def measure_lengths(images):
    """Return the midline lengths in three of `images`, as `label` outlines them."""
    frames = [preprocess_frame(image) for image in images]
    background = fit_background(frames)
    tail = measure_tails(background, frames[::3])
    fish = [subtract_background(background, image, tail) for image in images[1::4]]
    return [compute_polyline_length(fit_midline(o)) for f in fish for o, *_ in f.outlines]


@pytest.mark.parametrize("tail_level", [190, 183, 40], ids=["none", "clear", "opaque"])
def test_clear_tail_is_kept_and_none_is_invented(tail_level):
    rng, images = np.random.default_rng(0), []
    for scene in render_scenes(9):
        image = draw_silhouettes(scene, 40, 190)
        for row, swimmer in enumerate(scene.swimmers):
            ys, xs = np.nonzero(scene.mask(row))
            is_tail = swimmer.to_body(xs + 1j * ys)[0] > 2 / 3
            image[ys[is_tail], xs[is_tail]] = tail_level
        images.append(image + rng.integers(0, 5, (*SIZE[::-1], 1), np.uint8))
    expected = 40 if tail_level == 190 else 63  # to the tips of the tail fin
    assert measure_lengths(images) == pytest.approx([expected] * 9, rel=0.1)


def test_faint_body_is_kept_beside_opaque_eyes_on_a_textured_floor():
    images = []
    for scene in render_scenes(9):
        image = cv2.addWeighted(scene.pixels, 0.25, replace(scene, swimmers=[]).pixels, 0.75, 0)
        for swimmer in scene.swimmers:
            for eye in swimmer.to_image(np.array([0.07 - 0.04j, 0.07 + 0.04j])):
                cv2.circle(image, (round(eye.real), round(eye.imag)), 3, (0, 0, 0), -1)
        images.append(image)
    assert measure_lengths(images) == pytest.approx([63] * 9, rel=0.1)
