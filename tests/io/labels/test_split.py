import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import write_labels
from mmfish.io.labels.hashing import hash_images, hash_label_set
from mmfish.io.labels.split import split_labels
from mmfish.io.labels.validation import read_train_and_val
from mmfish.io.media.images import write_image
from mmfish.io.sequences import find_sequences
from mmfish.structures import Fish, Frame, LabelSet, Skeleton


def render_scene(seed, width=128):
    coarse = np.random.default_rng(seed).integers(30, 220, (6, width // 16, 3), np.uint8)
    return cv2.resize(coarse, (width, 96), interpolation=cv2.INTER_CUBIC)


def render_pan(seed, count):
    panorama = render_scene(seed, 128 + 4 * count)
    return [panorama[:, 4 * index : 4 * index + 128] for index in range(count)]


def create_labels(directory, images, get_species=lambda name: 0):
    frames = []
    for name, pixels in images.items():
        write_image(directory / name, pixels)
        fish = Fish.create([[[5, 5]]], categories=[get_species(name)])
        frames.append(Frame(directory / name, *pixels.shape[1::-1], fish, len(frames)))
    return LabelSet(directory, Skeleton.create_unnamed(1), frames, ("cod", "ling"), (1, 2))


def list_stems(splits):
    return [[frame.path.stem for frame in labels.frames] for labels in splits]


def split_images(directory, images, seed=0, get_species=lambda name: 0):
    return list_stems(split_labels(create_labels(directory, images, get_species), seed=seed))


def test_unrelated_images_are_all_used_and_depend_on_seed(tmp_path):
    images = {f"IMG_{index}.jpg": render_scene(index) for index in range(30)}
    train, val = split_images(tmp_path, images)
    assert (len(train), len(val), len({*train, *val})) == (24, 6, 30)
    assert split_images(tmp_path, images)[1] == val != split_images(tmp_path, images, 1)[1]


def test_single_sequence_is_cut_with_gap(tmp_path):
    train, val = split_images(
        tmp_path, {f"{i}.jpg": frame for i, frame in enumerate(render_pan(0, 60))}
    )
    assert (train, val) == ([str(i) for i in range(45)], [str(i) for i in range(48, 60)])


@pytest.mark.parametrize("seed", range(3))
def test_consecutively_numbered_clips_stay_whole(tmp_path, seed):
    frames = [frame for clip in range(6) for frame in render_pan(clip, 8)]
    sides = split_images(tmp_path, {f"{i:03}.png": frame for i, frame in enumerate(frames)}, seed)
    train, val = ({int(name) // 8 for name in side} for side in sides)
    assert val
    assert train.isdisjoint(val)


@pytest.mark.parametrize("seed", range(3))
def test_duplicates_stay_in_one_split(tmp_path, seed):
    images = {}
    for index, letter in enumerate("abcdefghij"):
        photo = render_scene(index)
        images[f"photo_{letter}.png"] = photo
        images[f"small_{letter}.jpg"] = cv2.resize(photo, (64, 48))
        images[f"bright_{letter}.jpg"] = photo + 20
        images[f"mirror_{letter}.jpg"] = photo[:, ::-1]
        images[f"trimmed_{letter}.jpg"] = photo[2:, 3:]
    train, val = ({name[-1] for name in side} for side in split_images(tmp_path, images, seed))
    assert len(val) == 2
    assert train.isdisjoint(val)


def test_rare_species_stays_in_train(tmp_path):
    images = {f"{index}.jpg": render_scene(index) for index in range(5)}
    for seed in range(8):
        assert "3" in split_images(tmp_path, images, seed, lambda name: name == "3.jpg")[0]


def test_two_distinct_images_are_sufficient(tmp_path):
    sides = split_images(tmp_path, {"a.png": render_scene(0), "b.png": render_scene(1)})
    assert sorted(sides) == [["a"], ["b"]]


@pytest.mark.parametrize("copy_count", [1, 2, 9])
def test_one_distinct_image_is_refused(tmp_path, copy_count):
    with pytest.raises(MmfishError, match="need two"):
        split_images(tmp_path, {f"{i}.png": render_scene(0) for i in range(copy_count)})


@pytest.mark.parametrize("seed", range(4))
def test_many_duplicates_of_each_image_stay_in_one_split(tmp_path, seed):
    images = {}
    for index, letter in enumerate("abcde"):
        for prefix in "uvwxyz":  # more exact copies than the neighbor search returns
            images[f"{prefix}_large_{letter}.png"] = render_scene(index)
            images[f"{prefix}_small_{letter}.png"] = cv2.resize(render_scene(index), (64, 48))
    train, val = ({name[-1] for name in side} for side in split_images(tmp_path, images, seed))
    assert (len(train), len(val)) == (4, 1)


def test_duplicates_do_not_straddle_cut_sequence(tmp_path):
    frames = render_pan(0, 20)
    images = {f"frame_{i}.png": frame for i, frame in enumerate(frames + frames)}
    train, val = ({int(name[6:]) % 20 for name in side} for side in split_images(tmp_path, images))
    assert train
    assert val
    assert train.isdisjoint(val)


def test_roboflow_augmentations_stay_in_one_split(tmp_path):
    images = {
        f"IMG_{index}_jpg.rf.{copy}a{index}f.jpg": render_scene(10 * index + copy)
        for index in range(10)
        for copy in range(3)
    }
    train, val = ({name[4] for name in side} for side in split_images(tmp_path, images))
    assert (len(train), len(val)) == (8, 2)


@pytest.mark.parametrize("seed", range(5))
def test_automatic_split_is_independent_of_record_order(tmp_path, seed):
    random = np.random.default_rng(seed)
    images = {f"photo_{i}.png": render_scene(seed + i // 2) for i in range(random.integers(6, 20))}
    images |= {f"frame_{i}.png": f for i, f in enumerate(render_pan(99, random.integers(3, 30)))}
    labels = create_labels(tmp_path, images, lambda name: int(random.integers(2)))
    path = tmp_path / "labels.json"
    write_labels(labels, path, "coco")
    expected = list_stems(read_train_and_val(path, None))
    document = json.loads(path.read_text())
    for _ in range(4):
        for key in ("images", "annotations", "categories"):
            random.shuffle(document[key])
        keys = random.permutation(list(document)).tolist()
        path.write_text(json.dumps({key: document[key] for key in keys}))
        assert list_stems(read_train_and_val(path, None)) == expected


def write_declared_splits(directory, **splits):
    for split, images in splits.items():
        write_labels(create_labels(directory, images), directory / f"{split}.json", "coco")


def test_copies_of_val_and_test_images_are_removed_from_train(tmp_path, caplog):
    write_declared_splits(
        tmp_path,
        train={f"{letter}.png": render_scene(i) for i, letter in enumerate("abcd")},
        val={"v.jpg": render_scene(0)[:, ::-1], "w.png": render_scene(8)},
        test={"t.jpg": cv2.resize(render_scene(1), (64, 48))},
    )
    assert list_stems(read_train_and_val(tmp_path, None)) == [["c", "d"], ["v", "w"]]
    assert "copies of val images" in caplog.text
    assert "copies of test images" in caplog.text


def test_val_equal_to_train_is_replaced_by_automatic_split(tmp_path, caplog):
    images = {f"{i}.png": render_scene(i) for i in range(10)}
    write_declared_splits(tmp_path, train=images, val=images)
    train, val = list_stems(read_train_and_val(tmp_path, None))
    assert (len(train), len(val), len({*train, *val})) == (8, 2, 10)
    assert "split automatically" in caplog.text


def test_explicit_validation_on_training_labels_warns(tmp_path, caplog):
    write_declared_splits(tmp_path, all={"a.png": render_scene(0), "b.png": render_scene(1)})
    path = tmp_path / "all.json"
    assert list_stems(read_train_and_val(path, path)) == [["a", "b"], ["a", "b"]]
    assert "scores are too high" in caplog.text


def test_image_hash_depends_only_on_pixels(tmp_path):
    changed = render_scene(0)
    changed[0, 0, 0] += 1
    images = {"a.png": render_scene(0), "b.bmp": render_scene(0), "c.png": changed}
    frames = create_labels(tmp_path, images).frames
    missing = replace(frames[0], path=tmp_path / "missing.png")
    first, same, other, unreadable = hash_images([*frames, missing])
    assert first == same != other
    assert unreadable is None


def test_label_set_hash_covers_content_but_not_location(tmp_path):
    labels = create_labels(tmp_path / "a", {"a.png": render_scene(0)})
    moved = create_labels(tmp_path / "b", {"b.png": render_scene(0)})
    assert hash_label_set(moved) == hash_label_set(labels)

    [frame] = labels.frames
    write_image(tmp_path / "mask1.png", np.zeros((96, 128), np.uint8))
    write_image(tmp_path / "mask2.png", np.eye(96, 128, dtype=np.uint8))
    fish_changes = [
        {"categories": [1]},
        {"visibility": [[1]]},
        {"crowd": [True]},
        {"boxes": [[0, 0, 9, 9]]},
        {"outlines": [[np.eye(3, 2)]]},
        {"outlines": [[2 * np.eye(3, 2)]]},
    ]
    frames = [replace(frame, fish=Fish.create([[[5, 5]]], **change)) for change in fish_changes]
    frames += [replace(frame, mask_path=tmp_path / f"mask{i}.png") for i in (1, 2)]
    frames += [frame, replace(frame, mm_per_px=2), replace(frame, path=tmp_path / "mask2.png")]
    variants = [replace(labels, frames=[variant]) for variant in frames]
    variants += [replace(labels, categories=("a", "b")), replace(labels, skeleton=Skeleton(("x",)))]
    assert len(set(map(hash_label_set, variants))) == len(variants)


def test_find_sequences_groups_by_directory_pattern_and_video():
    names = "a/f10.png", "a/f9.png", "b/f1.png", "a/x.png", "v1.mp4", "v2.mp4", "v1.mp4"
    video_indices = [None, None, None, None, 7, 0, 3]
    sequences = find_sequences(list(map(Path, names)), video_indices)
    assert sequences == [[1, 0], [3], [2], [6, 4], [5]]


@pytest.mark.parametrize(("video_count", "expected_counts"), [(3, (10, 5)), (6, (25, 5))])
def test_deeplabcut_videos_stay_whole(tmp_path, video_count, expected_counts):
    images = {
        f"labeled-data/tank{video}/img{37 * index:03d}.png": render_scene(5 * video + index)
        for video in range(video_count)
        for index in range(5)
    }
    train, val = split_labels(create_labels(tmp_path, images))
    assert (len(train.frames), len(val.frames)) == expected_counts
    assert len({frame.path.parent for frame in val.frames}) == 1


def test_single_deeplabcut_video_is_cut_in_time(tmp_path):
    images = {f"labeled-data/tank/img{100 * i}.png": render_scene(i) for i in range(10)}
    train, val = split_images(tmp_path, images)
    assert (len(train), val) == (8, ["img800", "img900"])
