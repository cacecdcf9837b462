import json
from dataclasses import replace

import pytest

from mmfish.engine.export import ModelParts
from mmfish.inference.model_directory import ModelDirectory
from mmfish.io.labels import read_labels
from mmfish.training import model_writer


@pytest.mark.parametrize(("gain", "expected_count"), [(0.025, 1), (0.035, 2)])
def test_repeated_refinement_is_kept_only_for_a_gain(
    keypoint_model, demo_set, tmp_path, monkeypatch, gain, expected_count
):
    source, evaluate_model = ModelDirectory.open(keypoint_model), model_writer.evaluate_model
    settings = source.settings | {"finder": source.settings["finder"] | {"max_refinements": 2}}
    files = {path.name: path.read_bytes() for path in keypoint_model.glob("*.onnx")}

    def evaluate_with_gain(pool, labels, calibrate):
        average_precision = 0.8 + gain * (pool.model.predictor.settings.max_refinements - 1)
        return replace(evaluate_model(pool, labels, calibrate), metrics={"AP": average_precision})

    monkeypatch.setattr(model_writer, "evaluate_model", evaluate_with_gain)
    labels = read_labels(demo_set / "val.json").sample_frames(2)
    model_writer.write_model(tmp_path, ModelParts(source.kind, settings, files), None, labels)

    assert ModelDirectory.open(tmp_path).settings["finder"]["max_refinements"] == expected_count
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["AP"] == pytest.approx(0.8 + gain * (expected_count - 1))
