import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mmfish
from mmfish.io.media.images import read_image

# Prints the global settings that importing the torch-free modules changes.
COMPARE_GLOBAL_STATE = """
import logging, os, sys, warnings
import mmfish
assert "numpy" not in sys.modules
import av, cv2, scipy.optimize, scipy.sparse, PIL.Image
def get_state():
    return {
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": (list(logging.root.handlers), logging.root.level),
        "threads": cv2.getNumThreads(),
        "pixel_limit": PIL.Image.MAX_IMAGE_PIXELS,
    }
before = get_state()
assert all(callable(getattr(mmfish, name)) for name in mmfish.__all__)
assert "torch" not in sys.modules
print([name for name, value in get_state().items() if value != before[name]])
"""


@pytest.fixture(scope="module")
def model(keypoint_model):
    return mmfish.load(keypoint_model)


def test_import_is_lazy_and_changes_no_global_state():
    output = subprocess.check_output([sys.executable, "-c", COMPARE_GLOBAL_STATE], text=True)
    assert output.strip() == "[]"


def test_command_modules_resolve_after_importing_only_mmfish():
    program = "import mmfish; print(mmfish.apis.track.track is mmfish.track, mmfish.__version__[0])"
    is_same, major_version = subprocess.check_output([sys.executable, "-c", program]).split()
    assert is_same == b"True" and major_version.isdigit()


def test_predictions_dataframe_equals_command_output(model, demo_set, tmp_path):
    photo = str(demo_set / "val" / "0001.jpg")
    mmfish.predict(model, photo, tmp_path / "fish.csv")
    expected = pd.read_csv(tmp_path / "fish.csv").dropna(axis="columns")
    assert len(expected) > 1
    table = model.predict(photo).to_dataframe()
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False)


def test_selected_predictions_keep_names_and_plot_only_those_fish(model, demo_set):
    pixels = read_image(demo_set / "val" / "0001.jpg")
    predictions = model.predict(pixels)
    first = predictions[0]
    assert first.skeleton == model.skeleton
    assert first.to_dataframe()["species"].tolist() == ["fish"]
    changed_pixel_counts = [
        (np.asarray(fish.plot(pixels)) != pixels).any(axis=2).sum()
        for fish in (predictions[:0], first, predictions)
    ]
    assert 0 == changed_pixel_counts[0] < changed_pixel_counts[1] < changed_pixel_counts[2]
    assert model.predict(demo_set / "val" / "0001.jpg").plot() == predictions.plot(pixels)
    with pytest.raises(mmfish.MmfishError, match="Pass it as image"):
        predictions.plot()


def test_pickled_predictions_keep_names_and_no_pixels(model, demo_set):
    pixels = read_image(demo_set / "val" / "0001.jpg")
    content = pickle.dumps(model.predict(pixels))
    assert len(content) < pixels.nbytes / 10
    assert pickle.loads(content).skeleton == model.skeleton


def test_iter_predictions_skips_unreadable_file_with_warning(model, demo_set, tmp_path, caplog):
    photo, broken = demo_set / "val" / "0001.jpg", tmp_path / "broken.jpg"
    broken.write_bytes(b"not an image")
    [predictions] = model.iter_predictions([broken, photo])
    assert predictions.source.path == photo
    np.testing.assert_array_equal(predictions.keypoints, model.predict(photo).keypoints)
    assert "broken.jpg" in caplog.text
    with pytest.raises(mmfish.MmfishError, match=r"broken\.jpg"):
        list(model.iter_predictions(str(broken)))
