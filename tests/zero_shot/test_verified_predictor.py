from importlib import import_module

import cv2
import numpy as np
import pytest

import mmfish
from mmfish.errors import MmfishError
from mmfish.io.media.images import write_image
from mmfish.synthetic import Scene, Swimmer

pytest.importorskip("transformers")
verified_predictor = import_module("mmfish.zero_shot.verified_predictor")

SCENE = Scene([Swimmer(200, 100, 200, 220)], (400, 300), "side")
LENGTH_PX = SCENE.fish.rotated_boxes[0, 2]
FISH_COLOR, TOOL_COLOR = (255, 0, 0), (0, 255, 0)


def find_color(pixels, color):
    return np.abs(pixels.astype(int) - color).max(axis=2) < 100


class FakeDetector:
    """Its box of the fish misses the tail fin."""

    is_grounding, tool_score = False, 0.35

    def __init__(self, *arguments):
        pass

    def __call__(self, pixels):
        masks = (find_color(pixels, color) for color in (FISH_COLOR, TOOL_COLOR))
        boxes = np.array([cv2.boundingRect(mask.astype(np.uint8)) for mask in masks], float)
        boxes[:, 2:] += boxes[:, :2]
        boxes[0, 2] -= 0.1 * LENGTH_PX
        return boxes, np.array([0.3, self.tool_score])


class FakeSegmenter:
    """Like SAM, it stops at the sides of its prompt."""

    def __init__(self, *arguments):
        pass

    def __call__(self, pixels, boxes, points=None):
        foreground = find_color(pixels, FISH_COLOR) | find_color(pixels, TOOL_COLOR)
        for left, top, right, bottom in boxes.round().astype(int):
            logits = np.full(foreground.shape, -1, np.float32)
            logits[top:bottom, left:right] += 2 * foreground[top:bottom, left:right]
            yield logits, 0.9


def classify_fish(pixels):
    """Accept any crop with a background, but only the fish among the cutouts."""
    is_cutout = (pixels[0, 0] == 128).all()
    return 0.8 if not is_cutout or find_color(pixels, FISH_COLOR).any() else 0.01


@pytest.fixture
def pixels(monkeypatch):
    monkeypatch.setattr(verified_predictor, "Detector", FakeDetector)
    monkeypatch.setattr(verified_predictor, "Segmenter", FakeSegmenter)
    monkeypatch.setattr(verified_predictor, "FishClassifier", lambda: classify_fish)
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[SCENE.mask(0)], pixels[230:260, 50:200] = FISH_COLOR, TOOL_COLOR
    return pixels


def test_only_verified_object_is_measured_with_its_tail_fin(pixels, tmp_path):
    write_image(tmp_path / "a.png", pixels)
    table = mmfish.measure(tmp_path / "a.png", zero_shot=True, mm_per_px=0.5).to_dataframe()
    assert table[["score", "flags"]].to_numpy().tolist() == [[0.8, ""]]
    assert table["length_mm"][0] == pytest.approx(LENGTH_PX / 2, rel=0.03)


def test_outline_that_grows_with_every_prompt_is_flagged(pixels, tmp_path, monkeypatch):
    def fill_boxes(self, pixels, boxes, points=None):
        for left, top, right, bottom in boxes.round().astype(int):
            logits = np.full(pixels.shape[:2], -1, np.float32)
            logits[top:bottom, left:right] = 1
            yield logits, 0.9

    monkeypatch.setattr(FakeSegmenter, "__call__", fill_boxes)
    write_image(tmp_path / "a.png", pixels)
    flags = mmfish.measure(tmp_path / "a.png", zero_shot=True).to_dataframe()["flags"]
    assert len(flags) == 1 and "uncertain_outline" in flags[0]


def test_confident_box_that_classifier_rejects_is_flagged(pixels, tmp_path, monkeypatch):
    monkeypatch.setattr(FakeDetector, "tool_score", 0.7)
    write_image(tmp_path / "a.png", pixels)
    flags = mmfish.measure(tmp_path / "a.png", zero_shot=True).to_dataframe()["flags"]
    assert flags.tolist() == ["", "odd_shape unverified"]


def test_best_box_below_the_detector_threshold_is_verified(pixels, tmp_path, monkeypatch):
    detect = FakeDetector.__call__
    monkeypatch.setattr(
        FakeDetector, "__call__", lambda *a: (detect(*a)[0], np.array([0.02, 0.01]))
    )
    write_image(tmp_path / "a.png", pixels)
    assert list(mmfish.measure(tmp_path / "a.png", zero_shot=True).to_dataframe()["flags"]) == [""]


def test_photo_without_verified_fish_has_no_rows(pixels, tmp_path, run_mmfish):
    write_image(tmp_path / "a.png", pixels)
    options = "--zero-shot", "--grid", 5, "--min-score", 0.9, "--out", tmp_path / "a.csv"
    assert run_mmfish("measure", tmp_path / "a.png", *options)[0] == 0
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 1


def test_zero_shot_options_exclude_a_model(tmp_path):
    with pytest.raises(MmfishError, match="either model or zero_shot"):
        mmfish.measure(tmp_path, model="model", zero_shot=True)
    with pytest.raises(MmfishError, match="only with zero_shot"):
        mmfish.measure(tmp_path, segmenter="sam")
