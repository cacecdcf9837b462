import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import mmfish
from mmfish import extras
from mmfish.apis.evaluate import evaluate
from mmfish.engine import time_budget_hook
from mmfish.errors import MmfishError
from mmfish.io.output_guard import guard_directory


def test_demo_writes_a_complete_model_directory(run_mmfish, tmp_path):
    code, stdout, _ = run_mmfish("demo", "--out", tmp_path, "--minutes", 0.05)
    assert code == 0
    assert "head: snout" in stdout
    plots = {path.name.split("-")[0] for path in (tmp_path / "model" / "pictures").iterdir()}
    assert plots == {"shape", "curves.png"}
    assert len(list((tmp_path / "model-examples").glob("*.jpg"))) == 8
    assert len(list((tmp_path / "drawn").glob("*.jpg"))) == 30
    assert (tmp_path / "lengths.csv").read_text().startswith("image,")
    assert (tmp_path / "tracks.mp4").exists() and (tmp_path / "report.html").exists()
    assert not (tmp_path / "model" / "training").exists()


def test_fine_tuning_with_new_species_and_an_automatic_split(
    run_mmfish, keypoint_model, demo_set, tmp_path
):
    shutil.copytree(demo_set / "train", tmp_path / "secret-site")
    content = json.loads((demo_set / "train.json").read_text().replace("train/", "secret-site/"))
    [category] = content["categories"]
    content["categories"] = [
        category | {"id": 3, "name": "cod"},
        category | {"id": 7, "name": "=danio"},
    ]
    for annotation in content["annotations"]:
        annotation["category_id"] = 7
    labels, directory = tmp_path / "fish.json", tmp_path / "m"
    labels.write_text(json.dumps(content))
    init = shutil.copytree(keypoint_model, tmp_path / "init")
    manifest = json.loads((init / "model.json").read_text())
    manifest["files"].pop("training_images.json", None)  # it trained on all of these images
    (init / "model.json").write_text(json.dumps(manifest))
    options = "--init", init, "--minutes", 0.1, "--no-mirror", "--out", directory
    code, stdout, stderr = run_mmfish("train", labels, *options)
    assert (code, "mirror: off" in stdout) == (0, True)
    assert "detector.head.regress" in stderr and "backbone" not in stderr

    model = mmfish.load(directory)
    assert (model.species, model.category_ids) == (("cod", "=danio"), (3, 7))
    assert model.directory.settings["head_source"] in ("given", "names")
    initial, final = (load_file(path / "weights.safetensors") for path in (init, directory))
    key = "second_look.backbone.network.conv_stem.weight"
    assert np.corrcoef(initial[key].ravel(), final[key].ravel())[0, 1] > 0.9
    assert set(model.predict(demo_set / "val" / "0001.jpg", 0.05).categories) == {1}

    files = [path for path in directory.rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix == ".jpg"]
    assert not [path for path in files if b"secret-site" in path.read_bytes()]
    assert "secret-site" in (tmp_path / "m-examples" / "sources.txt").read_text()

    code, stdout, stderr = run_mmfish("evaluate", directory, labels, "--json")
    assert "Left out 48 images" in stderr
    stored = json.loads((directory / "metrics.json").read_text())
    assert json.loads(stdout) == pytest.approx(stored | {"min_score": model.min_score})
    assert evaluate(model, labels, include_training=True).image_count == 60


@pytest.mark.parametrize("first_options", [(), ("--model", "anchor_fish_nano")])
def test_interrupted_run_resumes_only_as_the_same_job(
    run_mmfish, demo_set, tmp_path, monkeypatch, first_options
):
    """The second case is a run of an earlier release, whose default was that model."""
    command = "train", demo_set, "--minutes", 0.15, "--out", tmp_path / "m"
    after_train_iter = time_budget_hook.TimeBudgetHook.after_train_iter

    def interrupt_midway(self, runner, **step):
        after_train_iter(self, runner, **step)
        if runner.message_hub.get_info("progress") > 0.3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(time_budget_hook, "CHECKPOINT_SECONDS", 0)
        patch.setattr(time_budget_hook.TimeBudgetHook, "after_train_iter", interrupt_midway)
        assert run_mmfish(*command, *first_options)[0] != 0
    assert "unfinished run" in run_mmfish(*command, "--scale", 1)[2]
    code, stdout, _ = run_mmfish(*command)
    assert code == 0
    assert int(stdout.split("resuming at ")[1].split("%")[0]) >= 30


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--minutes", 0), "(--minutes) must be finite and above 0"),
        (("--model", "yolo"), "anchor_fish_pico"),
        (("--head", "nose"), "'nose'"),
        (("--pairs", "snout"), "pair"),
        (("--init", "nowhere"), "not a model directory"),
        (("--fish-size", "inf"), "(--fish-size) must be a finite"),
        (("--fish-size", 1e5), "(--fish-size) is 100000 px"),
        (("--scale", 1e5), "(--scale) must be from"),
    ],
)
def test_invalid_option_stops_before_anything_is_written(
    run_mmfish, demo_set, tmp_path, options, cause
):
    code, _, stderr = run_mmfish("train", demo_set, "--out", tmp_path / "m", *options)
    assert code == 1
    assert cause in stderr
    assert not list(tmp_path.iterdir())


def test_model_or_input_directory_is_not_overwritten(run_mmfish, keypoint_model, demo_set):
    assert "--overwrite" in run_mmfish("train", demo_set, "--out", keypoint_model)[2]
    assert "input" in run_mmfish("train", demo_set, "--out", demo_set, "--overwrite")[2]


@pytest.mark.parametrize("command", ["train", "curve"])
def test_second_run_on_one_output_is_refused(run_mmfish, demo_set, tmp_path, command):
    with guard_directory(tmp_path, inputs=[], overwrite=False, resume_marker=None):
        code, _, stderr = run_mmfish(command, demo_set, "--out", tmp_path, "--overwrite")
    assert code == 1
    assert "another" in stderr.lower()


def test_overwriting_removes_only_the_replaced_models_files(
    run_mmfish, keypoint_model, checkpoint, tmp_path
):
    directory = shutil.copytree(keypoint_model, tmp_path / "m")
    for name in ("pictures/worst-1-pond.jpg", "notes.txt"):
        (directory / name).touch()
    config = mmfish.config_path("anchor_fish_pico")
    assert run_mmfish("export", config, checkpoint, "--out", directory, "--overwrite")[0] == 0
    assert not list(directory.rglob("*.jpg")) and not (directory / "metrics.json").exists()
    assert (directory / "notes.txt").exists()


@pytest.mark.parametrize(("missing", "extra"), [("mmcv", "train"), ("timm", "plugin")])
def test_missing_extra_is_named(monkeypatch, missing, extra):
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name == missing else name)
    with pytest.raises(MmfishError, match=rf"needs {missing}.*\[{extra}\]"):
        extras.prepare_plugin("Training")
