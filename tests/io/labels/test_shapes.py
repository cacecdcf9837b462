import base64
import json

import cv2
import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.frames import read_frame


def make_shape(kind, label, *points, group=None):
    pairs = np.reshape(points, (-1, 2)).tolist()
    return {"shape_type": kind, "label": label, "points": pairs, "group_id": group}


def make_head_and_tail(x, y, group=None):
    return [
        make_shape("point", "tail", x + 30, y, group=group),
        make_shape("point", "head", x, y, group=group),
    ]


def read_labelme(make_files, *images):
    files = {}
    for number, shapes in enumerate(images):
        files[f"{number}.json"] = {"shapes": shapes, "imagePath": f"..\\old\\{number}.png"}
        files[f"{number}.png"] = None
    return read_labels(make_files(files).parent)


def test_groups_of_0_1_and_null_are_three_fish(make_files):
    fish = read_labelme(
        make_files,
        make_head_and_tail(10, 10, 0) + make_head_and_tail(12, 12, 1) + make_head_and_tail(14, 14),
    ).concatenate_fish()
    assert fish.keypoints.tolist() == [[[x, x], [x + 30, x]] for x in (10, 12, 14)]


def test_points_join_the_rectangle_around_them_however_it_was_dragged(make_files):
    rectangles = [
        make_shape("rectangle", "cod", 45, 20, 5, 5),
        make_shape("rectangle", "ling", 100, 50, 150, 70),
    ]
    labels = read_labelme(make_files, make_head_and_tail(10, 10) + rectangles)
    fish = labels.concatenate_fish()
    assert fish.boxes.tolist() == [[5, 5, 45, 20], [100, 50, 150, 70]]
    assert fish.labeled.tolist() == [[True, True], [False, False]]
    assert [labels.categories[index] for index in fish.categories] == ["cod", "ling"]


def test_a_rectangle_without_a_group_joins_the_grouped_points_inside(make_files):
    shapes = [
        *make_head_and_tail(10, 10, 0),
        *make_head_and_tail(10, 60, 1),
        make_shape("rectangle", "cod", 8, 55, 42, 65),
    ]
    np.testing.assert_equal(
        read_labelme(make_files, shapes).concatenate_fish().boxes[:, 0], [np.nan, 8]
    )


def test_point_in_overlapping_rectangles_joins_the_one_without_its_name(make_files):
    boxes = [make_shape("rectangle", "fish", x, 5, x + 40, 20) for x in (5, 25)]
    labels = read_labelme(
        make_files, make_head_and_tail(30, 12) + make_head_and_tail(10, 10) + boxes
    )
    assert labels.concatenate_fish().keypoints[..., 0].tolist() == [[10, 40], [30, 60]]
    assert not labels.problems


def test_ambiguous_points_are_skipped_and_named(make_files):
    boxes = [make_shape("rectangle", "fish", x, 5, x + 60, 20) for x in (5, 6)]
    labels = read_labelme(
        make_files, make_head_and_tail(10, 10) + make_head_and_tail(12, 12) + boxes
    )
    assert labels.concatenate_fish().labeled.sum() == 0
    assert "0.json: the point 'tail' at (40, 10)" in labels.problems[0]


def test_a_repeated_point_name_is_reported_and_the_rest_kept(make_files):
    labels = read_labelme(
        make_files,
        make_head_and_tail(10, 10, 0),
        [*make_head_and_tail(10, 10, 0), make_shape("point", "tail", 5, 5, group=0)],
    )
    assert labels.concatenate_fish().labeled.tolist() == [[True, True], [True, False]]
    assert "1.json: the point 'tail'" in labels.problems[0]


def test_image_with_ungrouped_fish_is_not_a_negative(make_files):
    labels = read_labelme(
        make_files,
        make_head_and_tail(10, 10),
        make_head_and_tail(10, 10) + make_head_and_tail(10, 60),
        [],
    )
    assert [(f.path.stem, len(f.fish)) for f in labels.frames] == [("0", 1), ("2", 0)]
    assert "1.json: skipped, 2 points are named 'tail'" in labels.problems[0]


def test_polygons_of_one_length_are_keypoints_and_others_outlines(make_files):
    corners = [10, 10, 30, 5, 50, 10, 30, 15, 20, 14, 15, 12]
    box = make_shape("rectangle", "fish", 9, 4, 51, 16)
    regular = read_labelme(
        make_files, [make_shape("polygon", "fish", *corners[:8]), box], [box]
    ).concatenate_fish()
    assert regular.keypoints[0].ravel().tolist() == corners[:8]
    assert regular.labeled.any(axis=1).tolist() == [True, False]
    traced = read_labelme(
        make_files, *([make_shape("polygon", "fish", *corners[:n])] for n in (8, 10, 12))
    )
    assert not traced.skeleton.names
    assert [len(outline[0]) for outline in traced.concatenate_fish().outlines] == [4, 5, 6]


def test_a_labelme_mask_becomes_an_outline(make_files):
    encoded = base64.b64encode(cv2.imencode(".png", np.full((4, 9), 255, np.uint8))[1]).decode()
    labels = read_labelme(
        make_files, [make_shape("mask", "fish", 20, 30, 28, 33) | {"mask": encoded}]
    )
    [[polygon]] = labels.concatenate_fish().outlines
    assert [*polygon.min(axis=0), *polygon.max(axis=0)] == [20, 30, 29, 34]
    assert not labels.skeleton.names


def test_one_truncated_labelme_file_does_not_stop_the_set(make_files):
    make_files({"cut.json": '{"version": "5", "sha'})
    labels = read_labelme(make_files, make_head_and_tail(10, 10))
    assert len(labels.frames) == 1
    assert "cut.json is not valid JSON" in labels.problems[0]


REGIONS = [
    {
        "shape_attributes": {"name": "point", "cx": x, "cy": 9},
        "region_attributes": {"fish_id": id_, "part": part},
    }
    for x, id_, part in [(1, "a", "head"), (2, "b", "head"), (3, "a", "tail")]
]
VIA_TABLE = "filename,region_shape_attributes,region_attributes\n" + "".join(
    "a.png,"
    + ",".join('"{}"'.format(json.dumps(cell).replace('"', '""')) for cell in region.values())
    + "\n"
    for region in REGIONS
)


@pytest.mark.parametrize(
    "files",
    [
        {"v.json": {"a.png9": {"filename": "a.png", "regions": REGIONS}}},
        {"v.json": {"a.png9": {"filename": "a.png", "regions": dict(enumerate(REGIONS))}}},
        {"v.json": {"_via_img_metadata": {"a.png9": {"filename": "a.png", "regions": REGIONS}}}},
        {"v.csv": VIA_TABLE},
    ],
)
def test_via_project_json_and_csv_give_the_same_keypoints(make_files, files):
    labels = read_labels(make_files(files | {"a.png": None}))
    assert labels.skeleton.names == ("head", "tail")
    np.testing.assert_equal(labels.concatenate_fish().keypoints[..., 0], [[1, 3], [2, np.nan]])


@pytest.mark.parametrize(
    "xml", ['<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>', "<annotations><image"]
)
def test_xml_with_entities_or_truncation_is_refused(make_files, xml):
    with pytest.raises(MmfishError, match=r"a\.xml is not valid XML"):
        read_labels(make_files({"a.xml": xml}))


def test_a_name_typed_in_another_case_is_the_same_point(make_files):
    uppercase = [
        point | {"label": f"{point['label'].upper()} "} for point in make_head_and_tail(10, 10)
    ]
    assert read_labelme(
        make_files, make_head_and_tail(10, 10), make_head_and_tail(10, 10), uppercase
    ).skeleton.names == ("head", "tail")


def test_labelme_image_data_is_used_when_the_image_file_is_missing(make_files, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (100, 200, 3), np.uint8)
    encoded = base64.b64encode(cv2.imencode(".png", pixels[..., ::-1])[1]).decode()
    document = {"shapes": make_head_and_tail(10, 10), "imagePath": "../a.png", "imageData": encoded}
    damaged = document | {"imageData": encoded[:400]}
    labels = read_labels(make_files({"set/a.json": document, "set/b.json": damaged}).parent)
    assert [(p.kind, p.path.name) for p in labels.problems] == [("unreadable_image", "b.json")]
    write_labels(labels, tmp_path / "coco", "coco")
    [frame] = read_labels(tmp_path / "coco").frames
    assert np.array_equal(read_frame(frame), pixels)
    assert frame.fish.keypoints.tolist() == [[[10, 10], [40, 10]]]


@pytest.mark.parametrize("label", ["__ignore__", "Ignore"])
def test_ignored_region_is_a_crowd_and_takes_no_points(make_files, label):
    region = make_shape("rectangle", label, 0, 0, 190, 90)
    cod = make_shape("rectangle", "cod", 5, 5, 45, 20)
    labels = read_labelme(make_files, [region, cod, *make_head_and_tail(10, 10)])
    fish = labels.concatenate_fish()
    assert (labels.categories, labels.problems) == (("cod",), [])
    assert fish.crowd.tolist() == [False, True]
    assert fish.labeled.all(axis=1).tolist() == [True, False]


def test_labelme_images_without_usable_labels_are_not_negatives(make_files):
    make_files({"new.png": None})
    labels = read_labelme(make_files, make_head_and_tail(10, 10), [{"label": "cod", "points": 3}])
    assert [frame.path.name for frame in labels.frames] == ["0.png"]
    unlabeled = [problem for problem in labels.problems if problem.kind == "unlabeled_image"]
    assert len(unlabeled) == 2
    assert "new.png" in unlabeled[0]
    assert "1.png" in unlabeled[1]


def make_via_polygon(x, attributes):
    geometry = {"name": "polygon", "all_points_x": [x, x + 30, x], "all_points_y": [5, 10, 15]}
    return {"shape_attributes": geometry, "region_attributes": attributes}


@pytest.mark.parametrize(
    ("attributes", "expected_parts", "expected_species"),
    [
        ({"animal": "salmon"}, [1, 1], "salmon"),
        ({"Fish": "brown trout"}, [1, 1], "brown trout"),
        ({"group": "control", "name": "x", "species": "cod"}, [1, 1], "cod"),
        ({"animal": "3", "species": "cod"}, [2], "cod"),
        ({"individual": "Nemo"}, [2], "fish"),
    ],
)
def test_via_attribute_is_an_identity_or_a_species(
    make_files, attributes, expected_parts, expected_species
):
    regions = [make_via_polygon(x, attributes) for x in (10, 100)]
    document = {"a": {"filename": "a.png", "regions": regions}}
    labels = read_labels(make_files({"v.json": document, "a.png": None}))
    assert [len(outline) for outline in labels.concatenate_fish().outlines] == expected_parts
    assert labels.categories == (expected_species,)


def test_via_image_without_regions_is_not_a_negative(make_files):
    document = {
        "a": {"filename": "a.png", "regions": REGIONS},
        "b": {"filename": "b.png", "regions": []},
    }
    labels = read_labels(make_files({"v.json": document, "a.png": None, "b.png": None}))
    assert [frame.path.name for frame in labels.frames] == ["a.png"]
    assert [problem.kind for problem in labels.problems] == ["unlabeled_image"]


def make_label_studio_region(region_id, kind, label, **value):
    size = {"original_width": 200, "original_height": 100}
    value[f"{kind}labels"] = [label]
    return {"id": region_id, "from_name": kind, "type": f"{kind}labels", "value": value, **size}


@pytest.mark.parametrize(
    "url", ["/data/upload/3/0a1b2c3d-a.png", "/data/local-files/?d=tank%5Ca.png", "s3://x/a.png"]
)
def test_label_studio_export_is_converted_from_percent(make_files, url):
    results = [
        make_label_studio_region("a", "rectangle", "cod", x=5, y=10, width=20, height=20),
        make_label_studio_region("b", "keypoint", "head", x=10, y=15),
        make_label_studio_region("c", "keypoint", "tail", x=90, y=90),
        {"type": "relation", "from_id": "c", "to_id": "a"},
        make_label_studio_region(
            "d", "rectangle", "ling", x=50, y=20, width=30, height=10, rotation=90
        ),
        make_label_studio_region("e", "brush", "cod"),
    ]
    tasks = [
        {"data": {"img": url}, "annotations": [{"result": results}]},
        {"data": {"img": "b.png"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    labels = read_labels(make_files({"tasks.json": tasks, "a.png": None, "b.png": None}))
    [frame] = labels.frames
    assert labels.categories == ("cod", "ling")
    np.testing.assert_allclose(frame.fish.keypoints[0], [[20, 15], [180, 90]])
    np.testing.assert_allclose(frame.fish.boxes[0], [10, 10, 50, 30])
    np.testing.assert_allclose(frame.fish.rotated_boxes[1, :4], [95, 50, 60, 10], atol=1e-3)
    assert [problem.kind for problem in labels.problems] == ["bad_record", "unlabeled_image"]
