from dataclasses import replace

import numpy as np
import pytest

import mmfish
from mmfish.inference import model as model_module
from mmfish.inference import race
from mmfish.io.frame_source import FrameSource
from mmfish.io.media.images import write_image
from mmfish.structures import Fish
from mmfish.synthetic import render_scene


@pytest.fixture(scope="module")
def images():
    # Where fish overlap, the briefly trained model has tied candidates, which rounding reorders.
    return [render_scene((320, 192), "top", 3, seed=seed, apart=True).pixels for seed in range(3)]


@pytest.fixture(autouse=True)
def use_temporary_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(race, "user_cache_path", lambda _: tmp_path / "cache")


def count_accelerated(model):
    return sum(bool(graph.accelerated) for graph in model.graphs.values())


def test_int8_agrees_with_float32_and_other_sizes_stay_float32(keypoint_model, images, monkeypatch):
    monkeypatch.setattr(race, "_rank_precisions", lambda *_: ["int8"])
    model, wider = mmfish.load(keypoint_model), np.hstack(images[:2])
    detector, tile = model.graphs["detector.onnx"], wider[None, :64, :64].copy()
    expected = model.predict(wider)

    model.optimize_graphs(images)

    assert count_accelerated(model) == 2
    actual = model.predict(wider)
    assert 0 < np.abs(np.sort(actual.keypoints, 0) - np.sort(expected.keypoints, 0)).mean() < 0.5
    np.testing.assert_array_equal(detector(tile)[0], detector.default(tile)[0])


def test_candidate_with_other_results_is_rejected(keypoint_model, images, monkeypatch):
    model = mmfish.load(keypoint_model)
    refiner = model.graphs["second_look.onnx"]

    def run_shifted(inputs):
        scores, points, *others = refiner.default(inputs)
        return [scores, points + 0.02, *others]

    model.graphs = {"second_look.onnx": refiner}
    monkeypatch.setattr(race, "_rank_precisions", lambda *_: ["int8"])
    monkeypatch.setattr(race, "_build_candidate", lambda *_: run_shifted)
    model.optimize_graphs(images)
    assert not refiner.accelerated


def test_sample_without_fish_and_explicit_runtime_stay_float32(keypoint_model, images, monkeypatch):
    monkeypatch.setattr(race, "_rank_precisions", pytest.fail)
    mmfish.load(keypoint_model).optimize_graphs([np.zeros_like(images[0])] * 2)
    mmfish.load(keypoint_model, runtime="openvino").optimize_graphs(images)


def test_ranking_is_cached_and_a_damaged_cache_is_replaced(keypoint_model, tmp_path, monkeypatch):
    graph = mmfish.load(keypoint_model).graphs["second_look.onnx"]
    examples = [np.zeros((8, 32, 96, 3), np.uint8)]

    def build_candidate(precision):
        if precision != "int8":
            raise RuntimeError("cannot compile")
        return lambda _: []

    assert race._rank_precisions(graph, build_candidate, examples) == ["int8"]
    assert race._rank_precisions(graph, pytest.fail, examples) == ["int8"]
    (path,) = (tmp_path / "cache").rglob("*.json")
    path.write_text('["int4"]')
    assert race._rank_precisions(graph, build_candidate, examples) == ["int8"]
    assert path.read_text() == '["int8"]'


def test_only_long_loops_and_jobs_are_optimized(keypoint_model, images, tmp_path, monkeypatch):
    sample_sizes = []
    monkeypatch.setattr(race, "select_fastest_backends", lambda *a: sample_sizes.append(len(a[2])))
    monkeypatch.setattr(model_module, "MIN_OPTIMIZED_CALLS", 10)
    monkeypatch.setattr(model_module, "MIN_OPTIMIZED_FRAMES", 3)
    model = mmfish.load(keypoint_model)
    for _ in range(12):
        model.predict(images[0][:32, :32])
    for index, image in enumerate(images):
        write_image(tmp_path / f"{index}.png", image)
        model.prepare_job(FrameSource(tmp_path), None)
    assert sample_sizes == [8, 3]


def test_boxes_agree_only_within_the_limits():
    fish = Fish.create(
        np.empty((1, 0, 2)), boxes=[0, 0, 100, 20], rotated_boxes=[50, 10, 100, 20, 0], scores=[0.8]
    )
    assert race.do_results_agree([fish], [replace(fish, boxes=fish.boxes + 0.2)])
    assert not race.do_results_agree([fish], [replace(fish, boxes=fish.boxes + 2)])
    assert not race.do_results_agree([fish], [replace(fish, scores=fish.scores - 0.1)])
    assert not race.do_results_agree([fish], [fish[:0]])
