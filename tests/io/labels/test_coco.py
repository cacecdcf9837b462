import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from mmfish.errors import MmfishError
from mmfish.io.labels import match_skeleton, read_labels, read_splits, write_labels
from mmfish.io.masks import read_mask
from mmfish.structures import HIDDEN, UNLABELED, VISIBLE, Skeleton

FISH = {"image_id": 5, "category_id": 3, "keypoints": [10.25, 20, 2, 30, 40.5, 1]}
CATEGORY = {"id": 3, "name": "cod", "keypoints": ["head", "tail"], "skeleton": [[1, 2]]}


def make_coco(*annotations, names=("a.png",), categories=(CATEGORY,)):
    images = [
        {"id": 5 + i, "file_name": n, "width": 200, "height": 100} for i, n in enumerate(names)
    ]
    return {"images": images, "annotations": annotations or [FISH], "categories": categories}


def test_coordinates_and_ids_pass_through(make_files):
    labels = read_labels(
        make_files({"l.json": make_coco(names=["a.png", "b.png"]), "a.png": None, "b.png": None})
    )
    assert [(frame.id, len(frame.fish)) for frame in labels.frames] == [(5, 1), (6, 0)]
    assert (labels.categories, labels.category_ids) == (("cod",), (3,))
    assert labels.skeleton == Skeleton(("head", "tail"), edges=((0, 1),))
    fish = labels.concatenate_fish()
    assert fish.keypoints.tolist() == [[[10.25, 20], [30, 40.5]]]
    assert fish.visibility.tolist() == [[VISIBLE, HIDDEN]]
    assert np.isnan([*fish.areas, *fish.boxes[0]]).all()


@pytest.mark.parametrize("flag", [0, 1, 2])
def test_point_at_the_origin_is_unlabeled(make_files, flag):
    document = make_coco(FISH | {"keypoints": [0, 0, flag, 0, 7, 2]}, categories=[{"id": 3}])
    labels = read_labels(make_files({"l.json": document, "a.png": None}))
    assert labels.concatenate_fish().visibility.tolist() == [[UNLABELED, VISIBLE]]
    assert labels.skeleton == Skeleton.create_unnamed(2)


def test_species_share_points_by_name(make_files):
    ling = {"id": 9, "name": "ling", "keypoints": ["barbel", "head"]}
    document = make_coco(FISH, FISH | {"category_id": 9}, categories=[CATEGORY, ling])
    labels = read_labels(make_files({"l.json": document, "a.png": None}))
    assert labels.skeleton.names == ("head", "tail", "barbel")
    expected = [[30, 40.5], [np.nan, np.nan], [10.25, 20]]
    np.testing.assert_equal(labels.concatenate_fish().keypoints[1], expected)


def test_bad_records_are_reported_and_a_fish_keeps_its_box(make_files):
    boxed = FISH | {"id": 77, "keypoints": [1, 2, 2], "bbox": [50, 60, -40, -30]}
    document = make_coco(*[FISH] * 4, boxed, FISH | {"image_id": 8}, "fish")
    labels = read_labels(make_files({"l.json": document, "a.png": None}))
    fish = labels.concatenate_fish()
    assert (len(fish), len(labels.problems)) == (5, 3)
    assert fish.boxes[4].tolist() == [10, 30, 50, 60]
    assert not fish.labeled[4].any()
    assert "annotation 77: keypoints left out, it has 3 numbers" in labels.problems[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(make_coco())[:-30], "not valid JSON"),
        (json.dumps(make_coco())[:40], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ({"annotations": []}, "no list of images"),
        (make_coco(FISH | {"keypoints": [1, 2, 2] * 7}), "21 numbers where 2 points need 6"),
        (make_coco(categories=[CATEGORY | {"keypoints": ["fin", "fin"]}]), "named 'fin'"),
        (make_coco(names=["gone.png"]), "gone.png: the image is missing"),
        ([{"image_id": 1, "score": 1}], "is a COCO results list"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_the_cause(make_files, content, cause):
    with pytest.raises(MmfishError, match=rf"l\.json.*{cause}"):
        read_labels(make_files({"l.json": content, "a.png": None}))


@pytest.mark.parametrize("packed", [False, True])
def test_run_length_masks_become_outlines(make_files, packed):
    mask = np.zeros((100, 200), np.uint8, order="F")
    mask[10:30, 50:90] = mask[60:100, 120:125] = 1
    changes = np.flatnonzero(np.diff(mask.ravel("F"))) + 1
    runs = np.diff([0, *changes, mask.size]).tolist()
    counts = coco_mask.encode(mask)["counts"].decode() if packed else runs
    document = make_coco(FISH | {"segmentation": {"counts": counts, "size": [100, 200]}})
    assert np.array_equal(
        read_mask(read_labels(make_files({"l.json": document, "a.png": None})).frames[0]), mask
    )


@pytest.mark.parametrize(
    "name",
    [
        "pics/tank 1.png",
        "pics\\tank 1.png",
        "C:\\Users\\lab\\pics\\Tank 1.PNG",
        "/srv/export/pics/tank 1.png",
        "https://example.org/media/pics/tank%201.png?token=1",
        "tank 1.png",
    ],
)
def test_images_from_another_machine_are_found_beside_the_labels(make_files, name):
    path = make_files({"l.json": make_coco(names=[name, "gone.png"]), "pics/tank 1.png": None})
    labels = read_labels(path)
    assert [frame.path for frame in labels.frames] == [path.parent / "pics/tank 1.png"]
    assert labels.problems == [f"{path}, gone.png: the image is missing."]
    assert labels.problems[0].kind == "missing_image"
    assert len(read_labels(path, require_images=False).frames) == 2


@pytest.mark.parametrize("directory", ["val/", "D:\\set\\val\\", ""])
def test_missing_val_image_does_not_resolve_to_a_train_image(make_files, directory):
    document = make_coco(names=[f"{directory}a.png", f"{directory}b.png"])
    files = dict.fromkeys(["val2017/a.png", "train2017/a.png", "train2017/b.png"])
    [frame] = read_labels(make_files({"annotations/val2017.json": document, **files})).frames
    assert frame.path.parent.name == "val2017"


def test_a_name_that_fits_two_images_is_reported(make_files):
    files = dict.fromkeys(["a.png", "one/b.png", "two/b.png"])
    [problem] = read_labels(
        make_files({"l.json": make_coco(names=["a.png", "b.png"]), **files})
    ).problems
    assert "b.png: it could be" in problem


def test_train_and_val_in_one_directory_are_not_merged(make_files):
    reordered = CATEGORY | {"keypoints": ["Tail", "Head"]}
    val = make_coco(names=["b.png"], categories=[reordered])
    directory = make_files(
        {"train.json": make_coco(), "val.json": val, "a.png": None, "b.png": None}
    ).parent
    with pytest.raises(MmfishError, match=r"Name one: .*train\.json or .*val\.json"):
        read_labels(directory)
    train, val = read_splits(directory)
    assert [f.path.name for f in train.frames + val.frames] == ["a.png", "b.png"]
    assert np.array_equal(
        val.concatenate_fish().keypoints, train.concatenate_fish().keypoints[:, ::-1]
    )
    (directory / "train.json").write_text('{"images": [')
    with pytest.raises(MmfishError, match=r"train\.json is not valid JSON"):
        read_splits(directory)


def test_two_files_that_label_one_image_are_refused(make_files):
    with pytest.raises(MmfishError, match="Name the one to read"):
        read_labels(
            make_files({"old.json": make_coco(), "new.json": make_coco(), "a.png": None}).parent
        )


def test_other_points_than_expected_are_refused_with_both_counts(make_files):
    with pytest.raises(MmfishError, match=r"has 2 points .* 4 are expected"):
        match_skeleton(
            read_labels(make_files({"l.json": make_coco(), "a.png": None})),
            Skeleton.create_unnamed(4),
        )


def test_scale_score_and_description_survive_a_round_trip(make_files, tmp_path):
    document = make_coco(FISH | {"score": 0}, names=[" a.png", "b.png"])
    document["info"] = {"description": "Tank 3"}
    document["images"][0]["mm_per_px"] = 0.5
    source = make_files({"l.json": document, " a.png": None, "b.png": None})
    write_labels(read_labels(source), tmp_path / "copy.json", "coco")
    labels = read_labels(tmp_path / "copy.json")
    assert [(f.path.name, f.mm_per_px) for f in labels.frames] == [(" a.png", 0.5), ("b.png", None)]
    assert (labels.concatenate_fish().scores.tolist(), labels.description) == ([0], "Tank 3")


@pytest.mark.parametrize("bbox", [7, {"x": 1}, [[1], 2, 3, 4], [None, 2, 3, 4], [{}, 2, 3, 4]])
def test_image_whose_only_fish_is_invalid_is_not_a_negative(make_files, bbox):
    document = make_coco(FISH, {"image_id": 6, "bbox": bbox}, names=["a.png", "b.png"])
    labels = read_labels(make_files({"l.json": document, "a.png": None, "b.png": None}))
    assert [frame.id for frame in labels.frames] == [5]
    assert [problem.kind for problem in labels.problems] == ["bad_record", "unlabeled_image"]


@pytest.mark.parametrize("flip_indices", [[1, 2, 0], [0, 0, 1], [0, 1, 2, 3]])
def test_invalid_flip_indices_are_refused(make_files, flip_indices):
    category = {"id": 3, "keypoints": ["a", "b", "c"], "flip_idx": flip_indices}
    with pytest.raises(MmfishError, match=r"l\.json: flip_idx"):
        read_labels(make_files({"l.json": make_coco(categories=[category]), "a.png": None}))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cod", "Fish", "ling"], (1,)),
        (["unidentified fish", "cod"], (0,)),
        (["fish"], ()),
        (["cod", "catfish"], ()),
        (["fish", "jellyfish", "shark"], ()),
    ],
)
def test_generic_category_beside_species_is_unknown(make_files, names, expected):
    categories = [CATEGORY | {"id": 3 + i, "name": name} for i, name in enumerate(names)]
    labels = read_labels(make_files({"l.json": make_coco(categories=categories), "a.png": None}))
    assert labels.unknown_categories == expected
