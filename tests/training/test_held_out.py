import shutil
from dataclasses import replace

import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels
from mmfish.io.labels.hashing import hash_images
from mmfish.io.labels.split import split_labels
from mmfish.training.validation.held_out import select_held_out


def get_ids(labels):
    return sorted(frame.id for frame in labels.frames)


@pytest.fixture
def labels(demo_set):
    return read_labels(demo_set / "train.json")


def test_training_images_are_recognized_under_another_name(labels, tmp_path, caplog):
    hashes = set(hash_images(labels.frames[:3]))
    labels.frames[0].path = tmp_path / "renamed.jpg"
    shutil.copy(labels.frames[1].path, labels.frames[0].path)
    assert get_ids(select_held_out(labels, hashes)) == get_ids(labels)[3:]
    assert "Left out 3 images" in caplog.text


def test_automatic_split_of_a_clip_yields_exactly_its_validation_frames(labels, tmp_path):
    for index, frame in enumerate(labels.frames):
        shutil.copy(frame.path, tmp_path / f"frame_{index:03d}.jpg")
        frame.path = tmp_path / f"frame_{index:03d}.jpg"
    labels = replace(labels, frames=[frame for frame in labels.frames if len(frame.fish)])
    train, val = split_labels(labels)
    assert len(train.frames) + len(val.frames) < len(labels.frames)
    assert get_ids(select_held_out(labels, set(hash_images(train.frames)))) == get_ids(val)


def test_unseen_labels_are_unchanged_and_seen_labels_are_refused(labels, caplog):
    assert select_held_out(labels, {"0" * 32}) is labels
    assert not caplog.records
    with pytest.raises(MmfishError, match=r"All 60 images.*--include-training"):
        select_held_out(labels, set(hash_images(labels.frames)))
