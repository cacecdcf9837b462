import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_all_splits, read_labels, read_splits

POSE = "0 0.5 0.5 0.4 0.2 0.3 0.5 2 0.7 0.45 1 0.6 0.6 0\n"
CONFIG = "kpt_shape: [3, 3]\nnames: [cod]\n"
LAYOUTS = {
    "ultralytics": (
        "path: /elsewhere/set\ntrain: images/train\nval: images/val\n",
        "{kind}/{split}",
    ),
    "roboflow": (
        "train: ../train/images\nval: ../val/images\ntest: ../test/images\n",
        "{split}/{kind}",
    ),
    "cvat": ("path: .\nTrain: train.txt\nValidation: val.txt\n", "{kind}/{split}"),
    "unlisted": ("", "{split}/{kind}"),
}


def read_single_image(make_files, rows, config=None):
    files = {"labels/a.txt": rows, "images/a.jpg": None} | ({"data.yaml": config} if config else {})
    return read_labels(make_files(files).parent.parent)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_keeps_splits_and_negatives(make_files, layout):
    entries, pattern = LAYOUTS[layout]
    files = {"data.yaml": entries + CONFIG}
    for split in ("train", "val"):
        images, labels = (pattern.format(kind=kind, split=split) for kind in ("images", "labels"))
        files |= {f"{labels}/{split}1.txt": POSE, f"{images}/{split}1.JPG": None}
        files |= {f"{labels}/{split}2.txt": "", f"{images}/{split}2.png": None}
        files[f"{split}.txt"] = f"data/{images}/{split}1.JPG\ndata/{images}/{split}2.png\n"
    config = make_files(files)
    for path in (config, config.parent):
        for split, labels in zip(("train", "val"), read_splits(path), strict=True):
            frames = [(frame.path.stem, len(frame.fish)) for frame in labels.frames]
            assert frames == [(f"{split}1", 1), (f"{split}2", 0)]
            assert labels.categories == ("cod",)
            is_test_reported = (layout, split) == ("roboflow", "train")
            assert ["../test/images" in line for line in labels.problems] == (
                [True] if is_test_reported else []
            )
        with pytest.raises(MmfishError, match="holds train and val"):
            read_labels(path)
    val = read_labels(config.parent / pattern.format(kind="images", split="val"))
    assert (len(val.frames), val.categories) == (2, ("cod",))


@pytest.mark.parametrize("config", [None, CONFIG])
@pytest.mark.parametrize(
    "rows",
    [POSE, f"\ufeff\r\n{POSE.strip()} \r\n\r\n", POSE.replace(".", ","), POSE.replace(" ", ";")],
)
def test_keypoints_are_converted_to_pixels(make_files, rows, config):
    fish = read_single_image(make_files, rows, config).concatenate_fish()
    np.testing.assert_allclose(fish.keypoints, [[[60, 50], [140, 45], [np.nan, np.nan]]])
    np.testing.assert_allclose(fish.boxes, [[60, 40, 140, 60]])
    assert fish.visibility.tolist() == [[2, 1, 0]]


def test_row_kind_is_inferred(make_files):
    rotated = read_single_image(make_files, "0 0.1 0.2 0.5 0.2 0.5 0.4 0.1 0.4").concatenate_fish()
    np.testing.assert_allclose(rotated.rotated_boxes, [[60, 30, 80, 20, 0]], atol=1e-4)
    outlined = read_single_image(make_files, "0 0.1 0.2 0.5 0.2 0.5 0.4").concatenate_fish()
    np.testing.assert_allclose(outlined.outlines[0], [[[20, 20], [100, 20], [100, 40]]])
    flagless = read_single_image(
        make_files, "0 0.5 0.5 0.4 0.2 0.3 0.5 0.7 0.45"
    ).concatenate_fish()
    np.testing.assert_allclose(flagless.keypoints, [[[60, 50], [140, 45]]])


def test_bad_rows_are_reported_and_short_row_keeps_its_box(make_files):
    rows = POSE + "0 0.5 0.5 0.4 0.2 0.3 0.5 2\n0 fish\n4" + POSE[1:] + "0 90 50 40 20\n"
    labels = read_single_image(make_files, rows, CONFIG)
    assert labels.concatenate_fish().labeled.any(axis=1).tolist() == [True, False]
    assert sorted(line.split("line ")[1][0] for line in labels.problems) == ["2", "3", "4", "5"]


def test_flip_idx_defines_flip_pairs(make_files):
    assert read_single_image(make_files, POSE, CONFIG + "flip_idx: [0, 2, 1]").skeleton.pairs == (
        (1, 2),
    )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("flip_idx: [1, 2, 0]", "flip_idx does not undo itself"),
        ("flip_idx: [1, 0]", "must list the points 0 to 2"),
        ("x: " + "[" * 5000, "nested too deeply"),
        ("train: nowhere", "`train: nowhere`, which does not exist"),
        ("train: images\nval: images/vall", "`val: images/vall`, which does not exist"),
        ("train: images\ntest: tset", "`test: tset`, which does not exist"),
    ],
    ids=range(6),
)
def test_invalid_config_is_refused_with_cause(make_files, config, cause):
    with pytest.raises(MmfishError, match=cause):
        read_single_image(make_files, POSE, CONFIG + config)


@pytest.mark.parametrize("config", ["", "train: images\nval: images\nnames: [cod]"])
@pytest.mark.parametrize("row", ["0 0.5 0.5 0.4 0.2", "10 20 90 20 90 40 10 40 cod 0"])
def test_missing_label_file_is_reported_and_empty_file_is_negative(make_files, config, row):
    files = {"data.yaml": config, "labels/a.txt": row, "labels/b.txt": "", "labels/d.txt": "0 x"}
    labels = read_labels(make_files(files | {f"images/{stem}.jpg": None for stem in "abcd"}).parent)
    assert [(frame.path.stem, len(frame.fish)) for frame in labels.frames] == [("a", 1), ("b", 0)]
    missing_file, bad_row, no_usable_row = sorted(labels.problems)
    assert missing_file.kind == "unlabeled_image"
    assert "c.jpg: skipped, it has no label file" in missing_file
    assert "d.txt" in bad_row
    assert "d.txt" in no_usable_row


@pytest.mark.parametrize(
    ("shape", "field"),
    [
        ("0.5 0.5 0.4 0.2", "boxes"),
        ("0.1 0.2 0.5 0.2 0.5 0.4 0.1 0.4", "rotated_boxes"),
        ("0.1 0.2 0.5 0.2 0.5 0.4 0.3 0.5 0.1 0.4", "outlines"),
    ],
)
def test_extra_integer_column_is_track_id(make_files, shape, field):
    expected = read_single_image(
        make_files, f"0 {shape}\n0 {shape}", "names: [cod]"
    ).concatenate_fish()
    fish = read_single_image(
        make_files, f"0 {shape} 0\n0 {shape} 7", "names: [cod]"
    ).concatenate_fish()
    assert fish.track_ids.tolist() == [0, 7]
    assert np.isfinite(getattr(fish, field).tolist()).all()
    np.testing.assert_equal(getattr(fish, field).tolist(), getattr(expected, field).tolist())


def test_roboflow_oriented_boxes_are_read_from_label_txt(make_files):
    files = {"data.yaml": "path: ../x\ntrain: train/images\nval: valid/images\nnames: [cod]"}
    for split in ("train", "valid"):
        files[f"{split}/labelTxt/a.txt"] = "10 20 90 20 90 40 10 40 cod 0"
        files[f"{split}/images/a.jpg"] = None
    for labels in read_splits(make_files(files).parent):
        np.testing.assert_allclose(
            labels.concatenate_fish().rotated_boxes, [[50, 30, 80, 20, 0]], atol=1e-4
        )


def test_val_inside_train_directory_is_not_trained_on(make_files):
    files = {"data.yaml": CONFIG + "train: images\nval: images/b"}
    for name in "ab":
        files |= {f"labels/{name}/{name}.txt": POSE, f"images/{name}/{name}.jpg": None}
    train, val = read_splits(make_files(files))
    assert [frame.path.stem for frame in train.frames + val.frames] == ["a", "b"]


def test_split_without_label_files_is_refused_unless_it_is_test(make_files):
    files = {"labels/a/a.txt": POSE, "images/a/a.jpg": None, "images/b/b.jpg": None}
    config = make_files({"data.yaml": CONFIG + "train: images/a\ntest: images/b"} | files)
    [(split, labels)] = read_all_splits(config).items()
    assert split == "train"
    assert "`test: images/b`, which has no label files" in labels.problems[0]
    with pytest.raises(MmfishError, match="`val: images/b`, which has no label files"):
        read_all_splits(make_files({"data.yaml": CONFIG + "train: images/a\nval: images/b"}))
