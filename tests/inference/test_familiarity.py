"""Rows from images that are unlike the training set are flagged, with one warning."""

import csv
import json

import numpy as np
import pytest

import mmfish
from mmfish.inference.familiarity import AppearanceRange
from mmfish.inference.model_directory import ModelDirectory
from mmfish.io.media.images import write_image
from mmfish.synthetic import render_scene


@pytest.fixture(scope="module")
def pixels():
    return render_scene((384, 256), "top", 3, seed=4, apart=True).pixels


@pytest.fixture(scope="module")
def dark_trained_model(keypoint_model, pixels, tmp_path_factory):
    """A model whose manifest says that it was trained on much darker images than `pixels`."""
    source, path = ModelDirectory.open(keypoint_model), tmp_path_factory.mktemp("dark") / "model"
    settings = source.settings | {"appearance": AppearanceRange.from_images([pixels // 8])}
    files = {name: source.read_file(name) for name in source.checksums}
    return ModelDirectory.write(path, source.kind, settings, files).path


def test_small_changes_are_familiar_and_large_ones_are_not(pixels):
    appearance = AppearanceRange.from_images([pixels])
    noise = np.random.default_rng(0).integers(256, size=pixels.shape, dtype=np.uint8)
    for image in pixels[::-1], pixels[::2, ::2], (0.8 * pixels).astype(np.uint8):
        assert not appearance.is_unfamiliar(np.ascontiguousarray(image))
    for image in pixels // 5, pixels // np.uint8([1, 3, 1]), noise:
        assert appearance.is_unfamiliar(image)


def test_a_model_without_a_stored_range_flags_nothing(keypoint_model, pixels):
    assert mmfish.load(keypoint_model).predict(pixels).unfamiliar.tolist() == [False] * 3


@pytest.mark.parametrize(
    ("command", "column", "expected"),
    [
        ("predict", "unfamiliar", "1"),
        ("measure", "flags", "unfamiliar"),
        ("track", "flags", "unfamiliar"),
    ],
)
def test_commands_flag_every_row_and_warn_once(
    dark_trained_model, pixels, run_mmfish, tmp_path, command, column, expected
):
    for index in range(6):
        write_image(tmp_path / "frames" / f"{index}.png", pixels)
    model = ("--model", dark_trained_model) if command == "measure" else (dark_trained_model,)
    options = ("--fps", 10) if command == "track" else ()
    path = tmp_path / "result.csv"
    code, _, errors = run_mmfish(command, *model, tmp_path / "frames", "--out", path, *options)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert code == 0 and errors.count("`unfamiliar`") == 1
    assert len(rows) == 18 and all(expected in row[column].split() for row in rows)


def test_coco_results_keep_the_flag(dark_trained_model, pixels, tmp_path):
    write_image(tmp_path / "0.png", pixels)
    result = mmfish.predict(dark_trained_model, tmp_path / "0.png", out=tmp_path / "fish.json")
    assert all(record["unfamiliar"] for record in json.loads((tmp_path / "fish.json").read_text()))
    assert result.to_dataframe()["unfamiliar"].tolist() == [1] * 3
