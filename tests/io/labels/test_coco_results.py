import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels
from mmfish.io.labels.provenance import is_model_labeled
from mmfish.structures import VISIBLE


def make_result(image_id, category_id=1, **fields):
    return {"image_id": image_id, "category_id": category_id, "bbox": [1, 2, 30, 40], **fields}


def make_document(*names, species=("cod", "ling")):
    return {
        "images": [{"id": id_, "file_name": name} for id_, name in enumerate(names, 1)],
        "annotations": [{"id": 1, **make_result(1)}],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(species, 1)],
    }


def test_images_and_species_come_from_coco_file(make_files, caplog):
    files = {
        "results_val.json": [make_result(2, 2, score=0.1)],
        "annotations/train.json": make_document("c.png", "d.png"),
        "annotations/val.json": make_document("a.png", "b.png"),
    }
    labels = read_labels(make_files(files | {f"images/{stem}.png": None for stem in "abcd"}))
    assert [(frame.path.stem, len(frame.fish)) for frame in labels.frames] == [("a", 0), ("b", 1)]
    fish = labels.concatenate_fish()
    assert (labels.categories[fish.categories[0]], fish.scores[0]) == ("ling", 0.1)
    assert fish.boxes.tolist() == [[1, 2, 31, 42]]
    assert is_model_labeled(labels)
    assert "1 of 1 detections have a score below" in caplog.text


@pytest.mark.parametrize(
    ("result", "image"),
    [
        (make_result(42, 0), "images/val/000042.jpg"),
        (make_result("Tank_a", 0), "tank_a.png"),
        (make_result("b.png", 0), "b.png"),
        (make_result(7, 0, file_name="c.png"), "frames/c.png"),
    ],
)
def test_image_is_found_by_id_or_name(make_files, tmp_path, result, image):
    labels = read_labels(make_files({"results.json": [result], image: None}))
    assert [frame.path for frame in labels.frames] == [tmp_path / image]
    assert labels.categories == ("fish",)


@pytest.mark.parametrize("score", [0, 0.4, 1])
def test_keypoint_score_is_not_a_visibility(make_files, score):
    results = [make_result(1, keypoints=[5, 6, score, 7, 8, score])]
    fish = read_labels(make_files({"results.json": results, "1.png": None})).concatenate_fish()
    assert fish.visibility.tolist() == [[VISIBLE, VISIBLE]]


@pytest.mark.parametrize(
    ("result", "others", "message"),
    [
        (make_result(5), {"a.json": make_document("a.png")}, "image_id 5 matches no image"),
        (make_result(1), {"1.png": None, "01.png": None}, "matches both"),
        (make_result(1, 0), {"a.json": make_document("a.png")}, "category_id 0"),
        (make_result(1), {f"{s}.json": make_document(f"{s}.png") for s in "ab"}, "fit both"),
        (make_result(1, heading=0), {"1.png": None}, r"needs its results\.json\.meta\.json"),
    ],
)
def test_unresolved_results_are_refused(make_files, result, others, message):
    with pytest.raises(MmfishError, match=message):
        read_labels(make_files({"results.json": [result], **others}))


def test_ids_may_be_written_as_floats(make_files):
    files = {"results.json": [make_result(1.0, 2.0)], "labels.json": make_document("a.png")}
    labels = read_labels(make_files(files | {"a.png": None}))
    assert labels.frames[0].fish.categories.tolist() == [1]
