"""Reviews that start from photos, and the names that a review changes."""

import json
import sys

import numpy as np
import pytest

from mmfish.annotation import state
from mmfish.apis.review import _get_train_command
from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import write_image

from .firefox import wait_until

AXIS = [[110, 60], [50, 60]]


@pytest.fixture
def open_photos(photo_directory, open_client):
    def open_and_set_up(landmarks=("head", "body", "tail"), geometry="keypoints", **assistance):
        client = open_client(photo_directory, **assistance)
        client.send_action("setup", setup={"geometry": geometry, "landmarks": landmarks})
        return client

    return open_and_set_up


def wait_for_training(client):
    wait_until(lambda: client.assistant.poll_status("")["progress"] is None, "training")
    return client.assistant.poll_status("")["problem"]


def test_only_accepted_photos_are_read(photo_directory, open_photos):
    (photo_directory / "broken.jpg").write_text("not an image")
    with pytest.raises(MmfishError, match="`mmfish review"):
        read_labels(photo_directory)
    client = open_photos()
    client.send_action("unseen", train=True)
    client.send_action("add", path=AXIS)
    with pytest.raises(MmfishError, match="is accepted yet"):
        read_labels(photo_directory)
    replaced = client.frame.path
    client.send_action("accept")
    client.send_action("accept")  # a negative
    labels = read_labels(photo_directory)
    assert sorted(len(frame.fish) for frame in labels.frames) == [0, 1]
    assert (labels.skeleton.head, labels.skeleton.tail) == (0, 2)
    assert [problem.path.name for problem in labels.problems] == ["broken.jpg"]
    write_image(replaced, np.zeros((160, 120, 3), np.uint8))
    assert [len(frame.fish) for frame in read_labels(photo_directory).frames] == [0]


@pytest.mark.parametrize(
    "landmarks",
    [
        ["center"],
        ["a", "b"],
        ["head", "left fin", "right fin", "tail"],
        ["snout", "dorsal", "fork"],
    ],
)
def test_first_fish_lies_along_the_drag(open_photos, landmarks):
    [fish] = open_photos(landmarks).send_action("add", path=AXIS)["fish"]
    expected = AXIS if len(landmarks) > 1 else [[80, 60]] * 2
    assert np.allclose(np.array(fish["points"])[[0, -1], :2], expected)
    assert np.allclose(np.array(fish["points"])[:, 1], 60, atol=1)


def test_corrected_shape_is_used_upright_for_the_next_fish(open_photos):
    client = open_photos(["snout", "dorsal", "fork"])
    client.send_action("add", path=AXIS)
    client.send_action("move", fish=0, point=1, to=[85, 45])
    fish = client.send_action("add", path=[[20, 100], [80, 100]])["fish"]
    assert np.allclose(fish[1]["points"][1], [45, 85, 2], atol=1)


def test_name_of_renamed_or_removed_landmark_is_reused_without_its_points(
    make_label_directory, open_client, run_mmfish, tmp_path
):
    directory = make_label_directory(frames=2, scored=False)
    before, client = read_labels(directory).concatenate_fish(), open_client(directory)
    client.send_action("accept")
    client.send_action("rename_landmark", point="front", name="neck")
    client.send_action("remove_landmark", point="rear")
    for name in ("front", "rear"):
        client.send_action("landmark", name=name)
    client.send_action("move", fish=0, point=5, to=[31, 32])
    client.send_action("add", path=AXIS)
    labels = read_labels(directory)
    fish = labels.concatenate_fish()
    assert labels.skeleton.names == ("head", "neck", "body", "tail", "front", "rear")
    assert np.array_equal(fish.keypoints[0, :4], before.keypoints[0, [0, 1, 2, 4]])
    assert fish.labeled[:, 4:].sum(axis=0).tolist() == [0, 1]
    write_labels(labels, tmp_path / "copy.json", "coco")
    out = run_mmfish("review", directory, "--corrections", tmp_path / "copy.json", "--no-serve")[1]
    assert "0 corrected frames are accepted, 2 are unchanged" in out


def test_labels_are_imported_into_unlabeled_photos(make_label_directory, run_mmfish):
    directory = make_label_directory(frames=2, scored=False, categories=("trout",))
    run_mmfish(
        "review", directory / "images", "--corrections", directory / "labels.json", "--no-serve"
    )
    labels = read_labels(directory / "images")
    assert (len(labels.concatenate_fish()), len(labels.skeleton)) == (8, 5)
    assert labels.categories == ("trout",)


def test_edit_without_effect_is_not_a_correction(make_label_directory, open_client):
    page_state = open_client(make_label_directory()).send_action("species", fish=0, species=0)
    assert (page_state["status"], page_state["undo"]) == ("open", None)


def test_large_export_is_written_in_background(make_label_directory, open_client, monkeypatch):
    monkeypatch.setattr(state, "MAX_SYNCHRONOUS_EXPORT_FRAMES", 1)
    monkeypatch.setattr(state, "EXPORT_DELAY_SECONDS", 1000)
    client = open_client(make_label_directory())

    def count_images():
        return len(json.loads(client.state.coco_export.path.read_text())["images"])

    for _ in range(3):
        client.send_action("accept")
    assert count_images() == 1
    client.send_action("finish")
    assert count_images() == 3
    monkeypatch.setattr(state, "EXPORT_DELAY_SECONDS", 0)
    client.send_action("accept")
    wait_until(lambda: count_images() == 4, "the export")


def test_failed_and_stopped_training_leave_the_review_usable(open_photos):
    scripts = ["import time; time.sleep(1000)", "raise SystemExit('No memory.')"]
    client = open_photos(get_train_command=lambda: [sys.executable, "-c", scripts.pop(0)])
    client.send_action("accept")
    client.send_action("train")
    with pytest.raises(MmfishError, match="already running"):
        client.send_action("train")
    client.send_action("stop_training")
    assert wait_for_training(client) is None
    client.send_action("train")
    assert wait_for_training(client).startswith("Training failed: No memory.")
    assert not client.send_action("accept")["is_prefilled"]


def test_one_frame_trains_a_model_that_prefills_after_a_restart(
    open_photos, open_client, photo_directory
):
    pytest.importorskip("torch")
    client = open_photos(
        get_train_command=lambda: [*_get_train_command(), "--no-pretrained"], minutes=0.03
    )
    client.send_action("add", path=AXIS)
    client.send_action("accept")
    client.send_action("train")
    client.send_action("rename_landmark", point="body", name="center")
    assert wait_for_training(client) is None
    assert open_client(photo_directory).page_state["is_prefilled"]
    assert len(read_labels(photo_directory).frames) == 1


def test_clicked_fish_gets_keypoints_with_head_at_blunt_end(open_photos):
    outline = np.array([[50, 59], [95, 50], [110, 55], [110, 65], [95, 70], [50, 61]], float)
    client = open_photos(outline_at=lambda pixels, point: outline)
    [fish] = client.send_action("add_segment", path=[[80, 60]])["fish"]
    assert np.allclose(np.array(fish["points"])[[0, -1], :2], AXIS, atol=3)
    assert fish["outline"] == [outline.tolist()]
