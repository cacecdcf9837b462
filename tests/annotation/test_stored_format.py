"""A review database in format 1, as the first release wrote it for four rendered frames.

Its steps: in frame 0 flip fish 0, set the species of fish 1, add and place the landmark "scar",
and accept; in frame 1 delete fish 0; discard frame 2; exclude unreviewed frames from training;
accept frame 3, and undo that.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from mmfish.io.labels import read_labels
from mmfish.io.labels.validation import read_validation_labels

FIXTURE = Path(__file__).parents[1] / "fixtures" / "review_format_1"


@pytest.fixture
def label_path(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "set") / "labels.json"


def test_format_1_decisions_are_applied(label_path):
    labels = read_labels(label_path)
    fish = {frame.path.stem: frame.fish for frame in labels.frames}
    assert {stem: len(fish[stem]) for stem in fish} == {"0": 2, "1": 1, "3": 2}
    annotation = json.loads(label_path.read_text())["annotations"][0]
    original = np.reshape(annotation["keypoints"], (-1, 3))[:, :2]
    np.testing.assert_allclose(fish["0"].keypoints[0, [0, 5]], original[[5, 0]], atol=1e-3)
    assert fish["0"].keypoints[0, labels.skeleton.get_index("scar")].tolist() == [31, 32]
    assert [labels.categories[index] for index in fish["0"].categories] == ["cod", "ling"]
    assert [frame.path.stem for frame in read_validation_labels(label_path).frames] == ["0", "1"]


def test_format_1_history_can_be_redone_and_undone(label_path, open_client):
    client = open_client(label_path)
    counts = [client.page_state[status] for status in ("accepted", "corrected", "discarded")]
    assert counts == [1, 1, 1]
    assert client.send_action("redo")["accepted"] == 2
    for _ in range(9):
        client.send_action("undo")
    assert client.page_state["undo"] is None
    assert [len(frame.fish) for frame in read_labels(label_path).frames] == [2, 2, 2, 2]


def test_format_1_is_upgraded_only_by_an_action_and_its_fish_are_editable(label_path, open_client):
    def read_version():
        with closing(sqlite3.connect(client.state.log.path)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    client = open_client(label_path)
    assert read_version() == 1
    position = next(index for index in range(4) if client.get_frame(index).path.stem == "0")
    client.send_action("show", position=position)
    client.send_action("remove", fish=1)
    assert read_version() == 2
    [fish] = [frame.fish for frame in read_labels(label_path).frames if frame.path.stem == "0"]
    assert fish.keypoints[:, -1].tolist() == [[31, 32]]
