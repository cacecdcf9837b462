"""Directory layouts and columns that other tools export."""

import numpy as np
import pytest

from mmfish.io.labels import read_all_splits, read_labels
from mmfish.io.labels.split_resolver import resolve_splits

ROW = "0 .5 .5 .2 .1"
MASK = np.pad(np.full((20, 120), 255, np.uint8), 40)


def make_yolo_files(prefix=""):
    return {
        f"{prefix}{kind}/{directory}/{directory}.{suffix}": content
        for directory in ("train", "val")
        for kind, suffix, content in (("images", "png", None), ("labels", "txt", ROW))
    }


def list_stems(path):
    splits = read_all_splits(path)
    return {split: [frame.path.stem for frame in splits[split].frames] for split in splits}


@pytest.mark.parametrize("names", [("FishTrain", "FishVal"), ("trainset", "validationset")])
def test_joined_words_name_splits(names):
    splits = resolve_splits([(name,) for name in names])
    assert [splits[name,] for name in names] == ["train", "val"]


def test_undeclared_split_directory_is_reported(make_files):
    config = "names: [cod]\ntrain: images/train\nvall: images/val"
    [problem] = read_labels(make_files({"data.yaml": config, **make_yolo_files()})).problems
    assert (problem.kind, problem.path.name) == ("ignored_file", "val")


def test_config_in_only_subdirectory_declares_splits(make_files, tmp_path):
    config = "names: [cod]\ntrain: images/val\nval: images/train"
    make_files({"set/data.yaml": config, **make_yolo_files("set/")})
    assert list_stems(tmp_path) == {"train": ["val"], "val": ["train"]}


def test_darknet_lists_declare_splits(make_files, tmp_path):
    lists = {"obj.data": "", "train.txt": "data/obj/a.png", "valid.txt": "data/obj/b.png"}
    make_files(lists | {"obj/a.png": None, "obj/b.png": None, "obj/a.txt": ROW, "obj/b.txt": ROW})
    assert list_stems(tmp_path) == {"train": ["a"], "val": ["b"]}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [("0.9", [0.9, -1, 0]), ("0.9 3", [0.9, 3, 0]), (".4 .5 2 .6 .5 2 3", [np.nan, 3, 2])],
)
def test_yolo_score_and_track_columns_are_read(make_files, columns, expected):
    fish = read_labels(make_files({"a.txt": f"{ROW} {columns}", "a.png": None})).concatenate_fish()
    np.testing.assert_allclose(fish.boxes, [[80, 45, 120, 55]])
    np.testing.assert_equal([fish.scores[0], fish.track_ids[0], fish.labeled.sum()], expected)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("train/a.jpg", "train/a_mask.png"),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("images/a.jpg", "ground_truth/a.png"),
    ],
)
def test_mask_is_paired_with_its_image(make_files, tmp_path, image, mask):
    make_files({image: None, mask: MASK})
    labels = read_labels(tmp_path)
    assert [(f.path, f.mask_path) for f in labels.frames] == [(tmp_path / image, tmp_path / mask)]
    assert not labels.problems


def test_voc_image_without_label_file_is_reported(make_files, tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
    xml = f"<annotation><object>{box}</object></annotation>"
    make_files({"a.xml": xml, "a.png": None, "b.png": None})
    [problem] = read_labels(tmp_path).problems
    assert (problem.kind, problem.path.name) == ("unlabeled_image", "b.png")


@pytest.mark.parametrize(
    ("key", "value"), [("animal", "ål"), ("animal", "salmon 0+"), ("instance_type", "cod")]
)
def test_via_species_does_not_join_fish(make_files, key, value):
    shapes = [{"name": "rect", "x": x, "y": 5, "width": 30, "height": 9} for x in (5, 90)]
    regions = [{"shape_attributes": shape, "region_attributes": {key: value}} for shape in shapes]
    document = {"a": {"filename": "a.png", "regions": regions}}
    labels = read_labels(make_files({"via.json": document, "a.png": None}))
    assert (len(labels.concatenate_fish()), labels.categories) == (2, (value,))
