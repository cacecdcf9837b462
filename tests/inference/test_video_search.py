from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import mmfish
from mmfish.inference import video_search
from mmfish.inference.video_search import VideoSearch
from mmfish.inference.workers import Workers
from mmfish.io.media.sequences import VideoSequence
from mmfish.structures import Fish
from mmfish.synthetic import render_clip

WIDTH, HEIGHT, FRAME_COUNT, BACKGROUND = 320, 160, 40, 120
FISH_WIDTH, FISH_HEIGHT = 24, 6


class RectangleModel:
    """Detects each rectangle that is brighter than the background, if a region has its center."""

    min_score, median_size, body_length_ratio = 0.5, FISH_WIDTH, 1

    def __init__(self):
        self.graphs, self.searched_areas = {}, []

    def predict_fish(self, pixels, min_score, fish_size):
        return self.detect_fish(pixels, min_score, fish_size, np.array([[0, 0, WIDTH, HEIGHT]]))

    def flag_unfamiliar(self, fish, pixels):
        return fish

    def detect_fish(self, pixels, min_score, fish_size, regions):
        self.searched_areas.append(np.prod(regions[:, 2:] - regions[:, :2], axis=1).sum())
        stats = cv2.connectedComponentsWithStats((pixels[..., 0] > BACKGROUND).view(np.uint8))[2]
        corners, sides = stats[1:, :2], stats[1:, 2:4]
        centers = (corners + sides / 2)[:, None]
        is_found = ((centers >= regions[:, :2]) & (centers <= regions[:, 2:])).all(2).any(1)
        return Fish.create(
            np.empty((len(corners), 0, 2)),
            boxes=np.hstack([corners, corners + sides]),
            rotated_boxes=np.hstack([centers[:, 0], sides, np.zeros((len(corners), 1))]),
            scores=np.ones(len(corners)),
        )[is_found]


@pytest.fixture(autouse=True)
def shorten_keyframe_interval(monkeypatch):
    monkeypatch.setattr(video_search, "KEYFRAME_INTERVAL", 8)
    monkeypatch.setattr(video_search, "KEYFRAME_LAG", 2)


def write_lossless_video(path, images):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", Fraction(25))
        codec = stream.codec_context
        codec.height, codec.width, _ = images[0].shape
        codec.pix_fmt = "bgr0"
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return VideoSequence(path)


def render_frame(corners, contrast=80, camera_shift=0):
    texture = np.random.default_rng(0).integers(BACKGROUND, size=(HEIGHT // 8, WIDTH // 8))
    scene = np.roll(np.kron(texture, np.ones((8, 8))), camera_shift, axis=1)
    image = np.full((HEIGHT, WIDTH, 3), scene[..., None] if camera_shift else BACKGROUND, np.uint8)
    for x, y in corners:
        image[y : y + FISH_HEIGHT, x : x + FISH_WIDTH] = BACKGROUND + contrast
    return image


def search_video(model, video, after=None, core_count=1):
    search = VideoSearch(model, None, None)
    return [fish for _, fish in search.iter_results(video.iter_frames(after), Workers(core_count))]


SCENES = {
    "swimming": lambda t: render_frame([(7 * t, 20), (280 - 3 * t, 100)]),
    "stationary": lambda t: render_frame([(50, 50), (7 * t, 100)]),
    "slow": lambda t: render_frame([(50 + t // 3, 50)]),
    "in one frame only": lambda t: render_frame([(200, 80)] if t in (5, 21) else []),
    "returning": lambda t: render_frame([(40 + 30 * (t % 4), 80)]),
    "below the change threshold": lambda t: render_frame([(7 * t, 50)], contrast=2),
    "moving camera": lambda t: render_frame([(100 + t, 50)], camera_shift=3 * t + 1),
}


@pytest.mark.parametrize("scene", SCENES)
def test_search_finds_the_fish_of_a_whole_frame_search(scene, tmp_path):
    images = [SCENES[scene](index) for index in range(FRAME_COUNT)]
    model = RectangleModel()
    results = search_video(model, write_lossless_video(tmp_path / "v.mkv", images))
    searched_fraction = sum(model.searched_areas) / (FRAME_COUNT * WIDTH * HEIGHT)

    for fish, image in zip(results, images, strict=True):
        np.testing.assert_array_equal(fish.boxes, model.predict_fish(image, 0.5, None).boxes)
    needs_whole_frames = scene in ("below the change threshold", "moving camera")
    assert searched_fraction > 0.7 if needs_whole_frames else searched_fraction < 0.2


def test_model_results_depend_on_neither_workers_nor_resuming(keypoint_model, tmp_path):
    clip = render_clip((768, 384), count=2, length=80, frames=22, seed=4)
    video = write_lossless_video(tmp_path / "v.mkv", [scene.pixels for scene in clip])
    model = mmfish.load(keypoint_model)

    results = search_video(model, video)
    resumed = search_video(model, video, after=12, core_count=3)

    for expected, fish in zip(results[13:], resumed, strict=True):
        np.testing.assert_array_equal(fish.keypoints, expected.keypoints)
        np.testing.assert_array_equal(fish.scores, expected.scores)
    for index in (3, 13, 21):
        expected = model.predict(clip[index].pixels)
        assert len(results[index]) == len(expected) == 2
        errors = np.abs(results[index].keypoints[:, None] - expected.keypoints).mean(axis=(2, 3))
        assert errors.min(axis=0).max() < 0.5


def test_searched_region_replaces_the_known_fish_in_it(tmp_path):
    images = [render_frame([]), render_frame([(200, 80), (206, 88)])]
    model = RectangleModel()
    expected = model.predict_fish(images[1], 0.5, None)
    frames = write_lossless_video(tmp_path / "v.mkv", images).iter_frames()
    _, search = map(VideoSearch(model, None, None).plan_search, frames)
    displaced = expected[[0]]
    displaced.rotated_boxes[:, 0] += FISH_WIDTH / 4

    fish = search(displaced, False)

    assert sorted(fish.rotated_boxes.tolist()) == sorted(expected.rotated_boxes.tolist())


def test_known_fish_is_not_searched_but_one_emerging_from_it_is(tmp_path):
    images = [render_frame([]), render_frame([(40, 20), (200, 80), (206, 88)])]
    model = RectangleModel()
    expected = model.predict_fish(images[1], 0.5, None)
    frames = write_lossless_video(tmp_path / "v.mkv", images).iter_frames()
    _, search = map(VideoSearch(model, None, None).plan_search, frames)

    fish = search(expected[:2], False)

    assert sorted(fish.boxes.tolist()) == sorted(expected.boxes.tolist())
    assert model.searched_areas[-1] <= (FISH_WIDTH + 8) * (2 * FISH_HEIGHT + 4)


def test_change_with_the_area_of_one_known_fish_is_not_searched(tmp_path):
    alone, pair = [(20, 20), (100, 20), (180, 20), (260, 20)], [(200, 80), (200, 86)]
    images = [render_frame([]), render_frame(alone + pair)]
    model = RectangleModel()
    known = model.predict_fish(render_frame(alone + pair[:1]), 0.5, None)
    known.rotated_boxes[:, 2] /= 2  # as if the keypoints spanned half of the body
    frames = write_lossless_video(tmp_path / "v.mkv", images).iter_frames()
    _, search = map(VideoSearch(model, None, None).plan_search, frames)

    search(known, False)

    assert model.searched_areas[-1] == FISH_WIDTH * 2 * FISH_HEIGHT
