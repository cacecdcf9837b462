import csv
import json
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO

import mmfish
from mmfish.apis.predict import predict
from mmfish.errors import MmfishError
from mmfish.inference.model import Model
from mmfish.io.labels import read_labels
from mmfish.io.media.images import read_image
from mmfish.io.results.metadata import find_metadata


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_table_matches_model_predict(run_mmfish, keypoint_model, demo_set, tmp_path):
    photo, out = demo_set / "val" / "0001.jpg", tmp_path / "fish.csv"
    assert (
        run_mmfish("predict", keypoint_model, photo, "--out", out, "--draw", tmp_path / "d")[0] == 0
    )
    model, rows = mmfish.load(keypoint_model), read_rows(out)
    fish, head = model.predict(photo), model.skeleton.names[model.skeleton.head]
    assert len(rows) == len(fish) > 0
    assert [float(row["angle_deg"]) for row in rows] == pytest.approx(fish.headings, abs=0.01)
    heads = fish.keypoints[:, model.skeleton.head, 1]
    assert [float(row[f"{head}_y_px"]) for row in rows] == pytest.approx(heads, abs=0.01)
    [drawing] = (tmp_path / "d").iterdir()
    assert np.abs(read_image(drawing).astype(int) - read_image(photo)).max() > 100


def test_coco_results_keep_the_image_ids_of_labels(run_mmfish, keypoint_model, demo_set, tmp_path):
    run_mmfish("predict", keypoint_model, demo_set / "val.json", "--out", tmp_path / "r.json")
    results = COCO(demo_set / "val.json").loadRes(str(tmp_path / "r.json"))
    metadata = json.loads((tmp_path / "r.json.meta.json").read_text())
    assert [image["id"] for image in metadata["images"]] == list(range(1, 21))
    assert sum(image["fish"] for image in metadata["images"]) == len(results.anns) > 60


def test_unreadable_image_is_reported_and_formula_is_escaped(
    run_mmfish, keypoint_model, demo_set, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.jpg").write_bytes(b"not a photo")
    shutil.copy(demo_set / "val" / "0001.jpg", tmp_path / "=1+1.JPG")
    code, _, errors = run_mmfish("predict", keypoint_model, "bad.jpg", "=1+1.JPG", "--out", "f.csv")
    assert (code, errors.count("bad.jpg")) == (1, 1)
    assert {row["image"] for row in read_rows(tmp_path / "f.csv")} == {"'=1+1.JPG"}


def test_video_rows_have_frame_index_and_time(run_mmfish, keypoint_model, demo_set, tmp_path):
    frame = av.VideoFrame.from_ndarray(read_image(demo_set / "val" / "0001.jpg"), "rgb24")
    with av.open(str(tmp_path / "clip.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", 10, width=frame.width, height=frame.height)
        stream.codec_context.bit_rate = 10**7
        for frame.pts in range(3):
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    run_mmfish("predict", keypoint_model, tmp_path / "clip.mp4", "--out", tmp_path / "f.csv")
    timestamps = {
        (int(row["frame"]), float(row["time_s"])) for row in read_rows(tmp_path / "f.csv")
    }
    assert timestamps == {(0, 0), (1, 0.1), (2, 0.2)}


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [
        ("val", "val.json", "no record of writing it"),
        ("val", "fish.xlsx", ".csv or .json"),
        ("nowhere", "fish.csv", "does not exist"),
    ],
)
def test_invalid_arguments_change_no_file(run_mmfish, keypoint_model, demo_set, source, out, cause):
    before = {path: path.read_bytes() for path in demo_set.glob("*.*")}
    code, _, errors = run_mmfish(
        "predict", keypoint_model, demo_set / source, "--out", demo_set / out
    )
    assert (code, cause in errors) == (1, True)
    assert {path: path.read_bytes() for path in demo_set.glob("*.*")} == before


def test_evaluate_reproduces_the_stored_metrics(run_mmfish, keypoint_model, demo_set):
    code, stdout, _ = run_mmfish("evaluate", keypoint_model, demo_set / "val.json", "--json")
    stored = json.loads((keypoint_model / "metrics.json").read_text())
    assert code == 0
    assert json.loads(stdout) == pytest.approx(
        stored | {"min_score": mmfish.load(keypoint_model).min_score}
    )


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def test_bbox_is_the_one_that_pycocotools_derives(keypoint_model, demo_set, tmp_path):
    predict(keypoint_model, demo_set / "val.json", tmp_path / "fish.json")
    results = json.loads((tmp_path / "fish.json").read_text())
    boxes = [result.pop("bbox") for result in results]
    derived = COCO(demo_set / "val.json").loadRes(results).anns.values()
    np.testing.assert_allclose(boxes, [result["bbox"] for result in derived], atol=0.016)
    assert np.isnan(read_labels(tmp_path / "fish.json").concatenate_fish().boxes).all()


def test_dataframe_has_the_rows_of_the_csv(keypoint_model, demo_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = shutil.copy(demo_set / "val" / "0001.jpg", "=1.jpg")
    model = mmfish.load(keypoint_model)
    table = predict(model, photo).to_dataframe()
    assert [path.name for path in tmp_path.iterdir()] == [photo]
    assert set(table["image"]) == {photo}
    assert set(table["length_kind"]) == {"head_to_tail_point"}
    for name in ("fish.csv", "fish.json"):
        pd.testing.assert_frame_equal(predict(model, photo, name).to_dataframe(), table, atol=0.03)
    assert list(pd.read_csv("fish.csv")) == list(table)
    assert list(predict(model, photo, min_score=1).to_dataframe()) == list(table)


@pytest.mark.parametrize("edited_name", ["fish.csv", "drawn/00002-0002.jpg"])
def test_edited_output_needs_overwrite(run_mmfish, keypoint_model, demo_set, tmp_path, edited_name):
    outputs = "--out", tmp_path / "fish.csv", "--draw", tmp_path / "drawn"
    photos = demo_set / "val" / "0001.jpg", demo_set / "val" / "0002.jpg"
    command = "predict", keypoint_model, *photos, *outputs
    assert run_mmfish(*command, "--min-score", 1)[0] == run_mmfish(*command)[0] == 0
    original = read_tree(tmp_path)
    with (tmp_path / edited_name).open("a") as file:
        file.write("0001.jpg,,,9,cod\n")
    edited = read_tree(tmp_path)
    code, _, errors = run_mmfish(*command)
    assert (code, "was modified" in errors, read_tree(tmp_path)) == (1, True, edited)
    assert run_mmfish(*command, "--overwrite")[0] == 0
    assert read_tree(tmp_path) == original


def test_run_without_a_readable_frame_keeps_the_earlier_result(keypoint_model, demo_set, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"not a photo")
    predict(keypoint_model, demo_set / "val" / "0001.jpg", tmp_path / "fish.csv")
    before = read_tree(tmp_path)
    with pytest.raises(MmfishError, match=r"bad\.jpg"):
        predict(keypoint_model, tmp_path / "bad.jpg", tmp_path / "fish.csv")
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize(("signal_name", "name"), [("SIGINT", "f.json"), ("SIGKILL", "f.csv")])
def test_interrupted_run_resumes_with_identical_files(
    keypoint_model, demo_set, tmp_path, monkeypatch, signal_name, name
):
    if not hasattr(signal, "SIGKILL"):
        pytest.skip("needs POSIX signals")
    photos, resumed, expected = demo_set / "val", tmp_path / "resumed", tmp_path / "expected"
    predict(keypoint_model, photos, expected / name, draw=expected / "drawn")
    script = f"""if True:
        import contextlib, os, signal, sys
        from mmfish.apis import predict

        def interrupt(fraction, remark):
            if remark.startswith("12 images"):
                signal.signal(signal.SIGINT, signal.default_int_handler)
                os.kill(os.getpid(), signal.{signal_name})

        predict.show_progress = lambda title: contextlib.nullcontext(interrupt)
        predict.predict(*sys.argv[1:4], draw=sys.argv[4])
    """
    arguments = keypoint_model, photos, resumed / name, resumed / "drawn"
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert process.returncode == -getattr(signal, signal_name), process.stderr

    rows = (
        json.loads((resumed / name).read_text()) if name == "f.json" else read_rows(resumed / name)
    )
    assert len(rows) == sum(image.fish for image in find_metadata(expected / name).images[:12])
    assert not find_metadata(resumed / name).complete
    with pytest.raises(MmfishError, match="unfinished"):
        read_labels(resumed / name)
    with pytest.raises(MmfishError, match=r"unfinished run .*\(min_score\)"):
        predict(keypoint_model, photos, resumed / name, draw=resumed / "drawn", min_score=0.1)

    calls, original = [], Model.predict_fish
    monkeypatch.setattr(Model, "predict_fish", lambda *args: calls.append(1) or original(*args))
    result = predict(keypoint_model, photos, resumed / name, draw=resumed / "drawn")
    assert (result.images, len(calls)) == (20, 8)
    assert read_tree(resumed) == read_tree(expected)


@pytest.mark.parametrize("name", ["fish.csv", "fish.json"])
def test_image_name_with_a_leading_space_is_found_again(
    keypoint_model, demo_set, tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo_set / "val" / "0001.jpg", " fish.jpg")
    result = predict(keypoint_model, " fish.jpg", name)
    labels = read_labels(tmp_path / name)
    assert [(frame.path.name, len(frame.fish)) for frame in labels.frames] == [
        (" fish.jpg", result.fish)
    ]
    assert not labels.problems
