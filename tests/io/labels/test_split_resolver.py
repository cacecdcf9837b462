import os

import numpy as np
import pytest
import yaml

from mmfish.errors import MmfishError
from mmfish.io.labels import match_sets, read_all_splits, read_labels, read_splits
from mmfish.io.labels.split_resolver import resolve_splits
from mmfish.io.labels.validation import read_train_and_val
from mmfish.serialization import encode_json

YOLO_ROW = "0 0.5 0.5 0.4 0.2"
EXPECTED_STEMS = {"train": ["a", "b", "c"], "val": ["d", "e"], "test": ["f"]}


def list_stems(splits):
    return {split: [f.path.stem for f in labels.frames] for split, labels in splits.items()}


def create_coco(*image_names, species="cod"):
    return {
        "images": [{"id": id_, "file_name": name} for id_, name in enumerate(image_names)],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 2, 30, 40]}],
        "categories": [{"id": 1, "name": species}],
    }


@pytest.mark.parametrize(
    "expected",
    [
        {"annotations/instances_train2017": "train", "annotations/instances_val2017": "val"},
        {"Training/a": "train", "valid/a": "val", "Testing/a": "test", "extra/a": None},
        {"obj_train_data": "train", "obj_Validation_data": "val"},
        {"fish_train": "train", "fish_val": "val", "fish_test": "test", "all": None},
        {"fish_train_800": "train", "fish_test_200": "test"},
        {"train": "train", "val_small": "val"},
        {"training/train": "train", "training/val": "val"},
        {"pen_train/labels/Train": "train", "pen_val/labels/Train": "val"},
        {"train/swim_test_01": "train", "val/training_tank": "val"},
        {"trainval": None, "test": "test"},
        {"test/a": "test", "test/b": "test"},
        {"novel_tank_test_01": None, "novel_tank_test_02": None, "home_tank": None},
        {"test_01": None, "test_02": None},
        {"maze_training": None, "maze_test": None, "maze_habituation": None},
        {"training_day_1": None, "mirror_test_1": None},
        {"val_di_sole": None, "contest": None, "strain": None},
    ],
    ids=lambda expected: ",".join(expected),
)
def test_resolve_splits(expected):
    splits = resolve_splits(tuple(name.split("/")) for name in expected)
    assert {"/".join(names): split for names, split in splits.items()} == expected


def create_yolo_files(random):
    config = {"names": ["cod"], "nc": 1}
    files = {}
    for split, directory in zip(EXPECTED_STEMS, random.permutation(["x", "y", "z"]), strict=True):
        stems = random.permutation(EXPECTED_STEMS[split])
        config[split] = str(random.choice([f"images/{directory}", f"{directory}.txt"]))
        files[f"{directory}.txt"] = "".join(f"./images/{directory}/{s}.png\n" for s in stems)
        files |= {f"images/{directory}/{stem}.png": None for stem in stems}
        files |= {f"labels/{directory}/{stem}.txt": YOLO_ROW for stem in stems}
    shuffled = {key: config[key] for key in random.permutation(list(config)).tolist()}
    return files | {"data.yaml": yaml.safe_dump(shuffled, sort_keys=False)}


def create_cvat_files(random):
    subsets = {"train": "Train", "val": "Validation", "test": "Test"}
    pairs = [(subsets[split], stem) for split, stems in EXPECTED_STEMS.items() for stem in stems]
    box = '<box label="cod" xtl="1" ytl="2" xbr="30" ybr="40"/>'
    images = "".join(
        f'<image name="{stem}.png" subset="{subset}">{box}</image>'
        for subset, stem in random.permutation(pairs)
    )
    files = {f"images/{subset}/{stem}.png": None for subset, stem in pairs}
    return files | {"annotations.xml": f"<annotations>{images}</annotations>"}


def create_coco_files(random):
    files = {}
    for split, stems in EXPECTED_STEMS.items():
        names = [f"{stem}.png" for stem in random.permutation(stems)]
        files |= {f"fish_{split}.json": create_coco(*names), **dict.fromkeys(names)}
    return files


def create_voc_files(random):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    files = {}
    for split, stems in EXPECTED_STEMS.items():
        files[f"ImageSets/Main/{split}.txt"] = "\n".join(random.permutation(stems))
        for stem in stems:
            files[f"Annotations/{stem}.xml"] = f"<annotation><object>{box}</object></annotation>"
            files[f"JPEGImages/{stem}.jpg"] = None
    return files


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "create_files", [create_yolo_files, create_cvat_files, create_coco_files, create_voc_files]
)
def test_splits_are_independent_of_key_file_and_record_order(
    make_files, tmp_path, monkeypatch, create_files, seed
):
    random = np.random.default_rng(seed)
    make_files(create_files(random))
    original_walk = os.walk

    def walk_in_random_order(*args, **kwargs):
        for top, directories, names in original_walk(*args, **kwargs):
            random.shuffle(directories)
            random.shuffle(names)
            yield top, directories, names

    monkeypatch.setattr(os, "walk", walk_in_random_order)
    stems = list_stems(read_all_splits(tmp_path))
    assert [(split, sorted(stems[split])) for split in stems] == list(EXPECTED_STEMS.items())
    training_splits = read_train_and_val(tmp_path, None)
    assert [sorted(f.path.stem for f in labels.frames) for labels in training_splits] == [
        EXPECTED_STEMS["train"],
        EXPECTED_STEMS["val"],
    ]


@pytest.mark.parametrize("splits", [["test"], ["val", "test"]])
def test_test_split_is_never_returned_for_training(make_files, tmp_path, splits):
    for split in splits:
        make_files({f"{split}/labels.json": create_coco("a.png"), f"{split}/a.png": None})
    assert list(read_all_splits(tmp_path)) == splits
    with pytest.raises(MmfishError, match="no train split"):
        read_splits(tmp_path)


def test_unrecognized_split_file_is_refused(make_files, tmp_path):
    make_files({"train.json": create_coco("a.png"), "val.json": "[]", "a.png": None})
    with pytest.raises(MmfishError, match=r"val\.json is in none of the label formats"):
        read_splits(tmp_path)


def test_labels_outside_declared_splits_are_reported(make_files, tmp_path):
    make_files(
        {"train.json": create_coco("a.png"), "extra.json": create_coco("a.png"), "a.png": None}
    )
    [problem] = read_labels(tmp_path).problems
    assert (problem.kind, problem.path.name) == ("ignored_file", "extra.json")


@pytest.mark.parametrize("train_species", ["cod", "fish"])
def test_val_species_is_not_renamed(make_files, tmp_path, train_species):
    make_files({"train.json": create_coco("a.png", species=train_species), "a.png": None})
    make_files({"val.json": create_coco("b.png", species="trout"), "b.png": None})
    splits = read_all_splits(tmp_path).values()
    names = [labels.categories[labels.concatenate_fish().categories[0]] for labels in splits]
    assert names == [train_species, "trout"]


@pytest.mark.parametrize(
    ("train_species", "expected"), [("cod", ("cod", "trout")), ("fish", ("fish",))]
)
def test_match_sets_merges_only_generic_fish_category(make_files, train_species, expected):
    train = read_labels(
        make_files({"a.json": create_coco("a.png", species=train_species), "a.png": None})
    )
    val = read_labels(make_files({"b.json": create_coco("a.png", species="trout")}))
    assert [labels.categories for labels in match_sets(train, val)] == [expected, expected]


@pytest.mark.parametrize(
    ("masks", "images"), [("annotations", "images"), ("masks", "images"), ("ann_dir", "img_dir")]
)
def test_mask_directories_keep_their_splits(make_files, tmp_path, masks, images):
    for split, stem in (("training", "a"), ("validation", "b")):
        mask = np.eye(100, 200, dtype=np.uint8)
        make_files({f"{masks}/{split}/{stem}.png": mask, f"{images}/{split}/{stem}.jpg": None})
    assert list_stems(read_all_splits(tmp_path)) == {"train": ["a"], "val": ["b"]}


def test_coco_image_field_declares_splits(tmp_path):
    fields = [{"split": "test"}, {}, {"subset": "Validation"}, {"split": "train"}]
    document = {
        "images": [
            {"id": id_, "file_name": f"{id_}.png", "width": 64, "height": 48, **field}
            for id_, field in enumerate(fields)
        ],
        "annotations": [{"image_id": id_, "bbox": [id_, 0, 9, 9]} for id_ in range(4)],
    }
    (tmp_path / "labels.json").write_bytes(encode_json(document))
    splits = read_all_splits(tmp_path / "labels.json", require_images=False)
    lefts = {name: split.concatenate_fish().boxes[:, 0].tolist() for name, split in splits.items()}
    assert lefts == {"train": [1, 3], "val": [2], "test": [0]}
    assert not [p for split in splits.values() for p in split.problems if p.kind == "bad_record"]
    assert len(read_labels(tmp_path / "labels.json", require_images=False).frames) == 4
