import json
import os
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from pycocotools.coco import COCO

from mmfish.errors import MmfishError
from mmfish.io.frame_source import FrameSource
from mmfish.io.labels import read_labels, write_labels, write_splits
from mmfish.io.labels.validation import read_train_and_val, read_validation_labels
from mmfish.io.media.frames import read_frame
from mmfish.io.media.listing import list_media_files
from mmfish.io.results.frame_journal import JournalEntry
from mmfish.io.results.metadata import ResultMetadata, guard_result
from mmfish.io.results.predictions import create_prediction_encoder
from mmfish.io.results.writer import write_results
from mmfish.structures import Fish, Skeleton


def get_fish_by_stem(labels):
    return {frame.path.stem: frame.fish for frame in labels.frames}


def read_file_contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and ".review" not in str(path))
    return {path: path.read_bytes() for path in files}


def test_training_reads_reviewed_frames_and_label_files_are_unchanged(
    make_label_directory, open_client, caplog
):
    directory = make_label_directory()
    before, original, client = (
        read_file_contents(directory),
        get_fish_by_stem(read_labels(directory)),
        open_client(directory),
    )
    stems = []
    for action in ("accept", "discard", "accept"):
        stems.append(client.frame.path.stem)
        client.send_action("flip", fish=0)
        client.send_action(action)
    assert read_file_contents(directory) == before
    assert len(read_labels(directory).frames) == 5
    assert len(list_media_files(directory)) == 6
    for path in (
        directory,
        directory / "labels.json",
        client.state.coco_export.path,
        client.state.directory,
    ):
        train, val = read_train_and_val(path, None)
        used = get_fish_by_stem(train) | get_fish_by_stem(val)
        assert used.keys() == {stems[0], stems[2]}
        for stem, fish in used.items():
            assert np.array_equal(fish.keypoints[0], original[stem].keypoints[0, ::-1])
            assert np.array_equal(fish.outlines[0][0], original[stem].outlines[0][0])
            assert fish.crowd.tolist() == [0, 0, 0, 1]
    assert "3 unreviewed frames are left out" in caplog.text
    assert len(COCO(client.state.coco_export.path).anns) == 8
    client.send_action("unseen", train=True)
    assert len(read_validation_labels(directory).frames) == 5


def test_unreviewed_manual_labels_are_kept_and_predictions_excluded(
    make_label_directory, open_client
):
    manual, predicted = make_label_directory("own", scored=False), make_label_directory("predicted")
    for directory in (manual, predicted):
        open_client(directory).send_action("discard")
    assert len(read_validation_labels(manual).frames) == 5
    with pytest.raises(MmfishError, match=r"No frame of .* is accepted yet"):
        read_validation_labels(predicted)


def test_every_edit_is_saved_and_undone_across_restarts(make_label_directory, open_client):
    directory = make_label_directory(categories=("trout", "char"), category_ids=(1, 2))
    client = open_client(directory)
    states = [client.page_state["fish"]]
    for action, values in [
        ("move", {"fish": 0, "point": 0, "to": [150.5, 3]}),
        ("mark", {"fish": 0, "point": 1, "visibility": "hidden"}),
        ("mark", {"fish": 0, "point": 2, "visibility": "unlabeled"}),
        ("landmark", {"name": " left  eye "}),
        ("move", {"fish": 0, "point": 5, "to": [31, 32]}),
        ("species", {"fish": 0, "species": 1}),
        ("ignore", {"fish": 2}),
        ("remove", {"fish": 1}),
        ("add", {"path": [[140, 20], [100, 20]]}),
        ("outline", {"fish": 3, "path": [[100, 15], [140, 15], [140, 25], [100, 25]]}),
    ]:
        states.append(client.send_action(action, **values)["fish"])
    reviewed = read_labels(client.state.coco_export.path)
    fish = reviewed.concatenate_fish()
    assert reviewed.skeleton.names[5] == read_labels(directory).skeleton.names[5] == "left eye"
    assert fish.keypoints[0, [0, 5]].tolist() == [[150.5, 3], [31, 32]]
    assert fish.visibility[0].tolist() == [2, 1, 0, 2, 2, 2]
    assert fish.boxes[0, 2] == 150.5
    assert (fish.categories.tolist(), fish.crowd.tolist()) == ([1, 0, 0, 0], [0, 1, 1, 0])
    assert np.allclose(fish.keypoints[3, :5], [[x, 20] for x in range(140, 99, -10)], atol=0.1)
    assert fish.areas[3] == 400

    client = open_client(directory)
    for action, expected in (("undo", states[-2::-1]), ("redo", states[1:3])):
        for state in expected:
            assert json.dumps(client.send_action(action)["fish"]) == json.dumps(state)
        assert client.state.coco_export.path.exists() == (action == "redo")


@pytest.mark.parametrize("name", ["", "HEAD", "x" * 61, "a\0b"])
def test_invalid_landmark_name_is_rejected(make_label_directory, open_client, name):
    with pytest.raises(MmfishError, match="name"):
        open_client(make_label_directory()).send_action("landmark", name=name)


def test_two_sessions_share_review_and_stale_edit_is_rejected(make_label_directory, open_client):
    directory = make_label_directory()
    first, second = open_client(directory), open_client(directory)
    first.send_action("remove", fish=0)
    with pytest.raises(MmfishError, match="removed or replaced"):
        second.send_action("remove", fish=0)
    with pytest.raises(MmfishError, match="changed in another tab"):
        second.send_action("accept")
    second.send_action("show", position=3)
    second.send_action("accept")
    first.send_action("accept")
    assert sorted(
        len(frame.fish) for frame in read_labels(first.state.coco_export.path).frames
    ) == [3, 4]


@pytest.mark.parametrize(
    "format", ["labelme", "yolo-pose", "yolo-obb", "deeplabcut", "sleap", "tps", "dota", "masks"]
)
def test_review_of_one_split_applies_to_training_in_any_format(
    make_label_directory, open_client, tmp_path, format
):
    sets = {
        "train": make_label_directory(scored=False),
        "val": make_label_directory("other", 2, False, first=10),
    }
    root = tmp_path / "set"
    write_splits({split: read_labels(path) for split, path in sets.items()}, root, format)
    with pytest.raises(MmfishError, match="Name one") as error:
        open_client(root)
    client = open_client(Path(str(error.value).split("Name one: ")[1].split(" or ")[0]))
    stem, count = client.frame.path.stem, len(client.page_state["fish"])
    client.send_action("add", path=[[100, 10], [140, 10], [140, 20], [100, 20]])
    client.send_action("accept")
    client.send_action("discard")
    train, val = read_train_and_val(root, None)
    assert (len(train.frames), len(val.frames)) == (5, 2)
    assert len(get_fish_by_stem(train)[stem]) == count + 1
    assert not train.problems


def test_review_applies_after_files_are_moved_and_renamed(
    make_label_directory, open_client, tmp_path
):
    client = open_client(make_label_directory())
    stem = client.frame.path.stem
    client.send_action("remove", fish=0)
    moved = shutil.move(tmp_path / "pseudo", tmp_path / "moved")
    (moved / "images").rename(moved / "photos")
    assert open_client(moved).page_state["corrected"] == 1
    (moved / "labels.json").rename(moved / "tank.json")
    assert {
        name: len(fish) for name, fish in get_fish_by_stem(read_validation_labels(moved)).items()
    } == {stem: 3}


def test_decision_survives_new_predictions_but_not_manual_edit(make_label_directory, open_client):
    directory = make_label_directory()
    client = open_client(directory)
    frame = client.frame
    client.send_action("remove", fish=0)
    for changes, count in [({"seed": 1}, 3), ({"seed": 1, "scored": False}, 4)]:
        make_label_directory(**changes)
        assert len(get_fish_by_stem(read_labels(directory))[frame.path.stem]) == count
    make_label_directory(seed=1)
    frame.path.write_bytes(frame.path.read_bytes() + b"another image")
    assert len(get_fish_by_stem(read_labels(directory))[frame.path.stem]) == 4
    assert open_client(directory).page_state["corrected"] == 0


def test_later_labelme_edit_supersedes_decision(make_label_directory, open_client, tmp_path):
    write_labels(read_labels(make_label_directory(frames=1)), tmp_path / "labelme", "labelme")
    open_client(tmp_path / "labelme").send_action("accept")
    file = tmp_path / "labelme/0.json"
    document = json.loads(file.read_text())
    next(shape for shape in document["shapes"] if shape["label"] == "head")["points"] = [[11, 12]]
    file.write_text(json.dumps(document))
    assert read_labels(file.parent).concatenate_fish().keypoints[0, 0].tolist() == [11, 12]


def test_video_predictions_can_be_reviewed(
    make_label_directory, open_client, tmp_path, monkeypatch
):
    labels = read_labels(make_label_directory())
    monkeypatch.chdir(tmp_path)
    with av.open("clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=160, height=120)
        for frame in labels.frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(read_frame(frame))))
        video.mux(stream.encode())
    out, pixels, entries = Path("runs/predictions.json"), {}, []
    for decoded in FrameSource("clip.mp4").iter_frames():
        fish = labels.frames[decoded.video_index].fish[:3]
        fish = replace(fish, rotated_boxes=np.tile([50, 50, 40, 10, 0.0], (3, 1)))
        entries.append(JournalEntry.from_frame(decoded, fish))
        pixels[decoded.video_index] = decoded.pixels
    metadata = ResultMetadata(
        command="predict", skeleton=labels.skeleton, species=["fish"], category_ids=[1]
    )
    with guard_result([out], "predict") as guard:
        encoder = create_prediction_encoder(out, metadata)
        list(write_results(guard, metadata, {}, lambda _: entries, encoder))
    monkeypatch.chdir(tmp_path / "pseudo")
    client = open_client(tmp_path / out)
    index = client.frame.video_index
    client.send_action("flip", fish=0)
    for path in (tmp_path / out, client.state.coco_export.path):
        [frame] = read_validation_labels(path).frames
        assert np.array_equal(read_frame(frame), pixels[index])
        assert np.allclose(frame.fish.keypoints[0], labels.frames[index].fish.keypoints[0, ::-1])


def test_non_utf8_file_name_can_be_reviewed(make_label_directory, open_client, tmp_path):
    write_labels(read_labels(make_label_directory(frames=1)), tmp_path / "yolo", "yolo")
    for path in list((tmp_path / "yolo").rglob("0.*")):
        path.rename(path.with_stem(os.fsdecode(b"caf\xe9")))
    client = open_client(tmp_path / "yolo")
    assert client.send_action("accept")["name"].encode()
    assert len(read_labels(client.state.coco_export.path).concatenate_fish()) == 3


def test_unreadable_review_stops_training(make_label_directory, open_client):
    directory = make_label_directory()
    client = open_client(directory)
    client.send_action("accept")
    sqlite3.connect(client.state.log.path).execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(MmfishError, match="format 3"):
        read_train_and_val(directory, None)
    client.state.log.path.write_bytes(b"damaged" * 100)
    with pytest.raises(MmfishError, match="Cannot use the review"):
        read_train_and_val(directory, None)


def test_uncreatable_review_directory_suggests_convert(make_label_directory, run_mmfish):
    directory = make_label_directory()
    (directory / "labels.json.review").write_text("in the way")
    code, _, error = run_mmfish("review", directory)
    assert code == 1
    assert "mmfish convert" in error


def test_single_keypoint_fish_is_added_at_center_of_path(make_label_directory, open_client):
    file = make_label_directory() / "labels.json"
    labels = read_labels(file)
    frames = [replace(f, fish=Fish.create(f.fish.keypoints[:3, 2:3])) for f in labels.frames]
    write_labels(replace(labels, frames=frames, skeleton=Skeleton(("centre",))), file, "coco")
    page_state = open_client(file).send_action("add", path=[[10, 10], [30, 10], [30, 20], [10, 20]])
    assert page_state["fish"][3]["points"] == [[20, 15, 2]]


def test_decision_on_empty_frame_applies_once_it_reads_as_unlabeled(
    make_label_directory, open_client, tmp_path
):
    root = tmp_path / "yolo"
    write_splits({"train": read_labels(make_label_directory(frames=3, scored=False))}, root, "yolo")
    [label_file] = root.rglob("1.txt")
    label_file.write_text("")
    client = open_client(label_file.parent)
    position = next(index for index in range(3) if client.get_frame(index).path.stem == "1")
    client.send_action("show", position=position)
    client.send_action("add", path=[[100, 10], [140, 10], [140, 20]])
    label_file.unlink()
    labels = read_labels(label_file.parent)
    assert (len(get_fish_by_stem(labels)["1"]), labels.problems) == (1, [])
    assert open_client(label_file.parent).page_state["corrected"] == 1
