import numpy as np
import pytest

from mmfish.io.labels import read_all_splits, read_labels
from mmfish.structures import HIDDEN, UNLABELED, VISIBLE

LABELS = "".join(
    f"<label><name>{name}</name><parent>cod</parent></label>" for name in ("snout", "fin", "fork")
)
POINTS = """<points label="snout" points="1.5,2"/>
    <points label="fin" outside="1" points="3,4"/>
    <points label="fork" occluded="1" points="5,6"/>"""
BOX = 'xtl="1" ytl="2" xbr="30" ybr="40"'


def test_image_shapes_are_read(make_files):
    xml = f"""<annotations><meta><job><labels>{LABELS}</labels></job></meta>
    <image id="0" name="a.png" width="200" height="100">
    <skeleton label="cod">{POINTS}</skeleton>
    <box label="ling" xtl="100" ytl="40" xbr="160" ybr="60" rotation="30"/>
    <mask label="ling" rle="1, 5" left="20" top="80" width="3" height="2"/></image></annotations>"""
    labels = read_labels(make_files({"annotations.xml": xml, "images/default/a.png": None}))
    fish = labels.concatenate_fish()
    assert labels.skeleton.names == ("snout", "fin", "fork")
    assert fish.visibility[0].tolist() == [VISIBLE, UNLABELED, HIDDEN]
    assert [labels.categories[index] for index in fish.categories] == ["cod", "ling", "ling"]
    assert {(21, 80), (23, 82), (20, 81)} < set(map(tuple, fish.outlines[1][0]))
    np.testing.assert_allclose(fish.rotated_boxes[2], [130, 50, 60, 20, 30], atol=1e-3)


def test_tracks_use_extracted_frames(make_files):
    frames = "".join(f'<skeleton frame="{index}">{POINTS}</skeleton>' for index in (2, 0))
    xml = f'<annotations><track id="4" label="cod">{frames}</track></annotations>'
    images = dict.fromkeys(f"images/frame_00000{index}.PNG" for index in range(3))
    labels = read_labels(make_files({"annotations.xml": xml, **images}))
    assert [(f.path.stem[-1], *f.fish.track_ids) for f in labels.frames] == [("0", 4), ("2", 4)]


@pytest.mark.parametrize("image", ["images/frame_000000.PNG", "export/frame_000000.jpg"])
def test_image_name_without_suffix_is_found(make_files, image):
    xml = f'<annotations><image name="frame_000000"><box label="cod" {BOX}/></image></annotations>'
    path = make_files({"annotations.xml": xml, image: None})
    assert [frame.path for frame in read_labels(path).frames] == [path.parent / image]


def test_same_image_name_in_two_subsets_stays_apart(make_files):
    images = "".join(
        f'<image name="{name}" subset="{subset}"><box label="{subset}" {BOX}/></image>'
        for subset in ("Train", "Validation")
        for name in ("a.png", "b.png")
    )
    files = dict.fromkeys(f"images/{name}.png" for name in ("Train/a", "Train/b", "Validation/a"))
    path = make_files({"annotations.xml": f"<annotations>{images}</annotations>", **files})
    train, val = read_all_splits(path).values()
    assert [(f.path.parent.name, len(f.fish)) for f in train.frames] == [("Train", 1)] * 2
    assert [(f.path.parent.name, len(f.fish)) for f in val.frames] == [("Validation", 1)]
    assert [problem.kind for problem in val.problems] == ["missing_image"]
    assert len(read_labels(path).frames) == 3


def test_project_frame_numbers_map_to_video_of_each_task(make_files):
    # Task id, subset, start frame, step, frame count, and one exported frame number.
    tasks = [(3, "Train", 0, 1, 5, 18), (2, "Validation", 0, 1, 5, 4), (1, "Train", 10, 2, 3, 12)]
    meta = "".join(
        f"<task><id>{id_}</id><subset>{subset}</subset><start_frame>{start}</start_frame>"
        f"<frame_filter>step={step}</frame_filter><size>{count}</size><source>{id_}.mp4</source>"
        "<original_size><width>200</width><height>100</height></original_size></task>"
        for id_, subset, start, step, count, _ in tasks
    )
    tracks = "".join(
        f'<track id="{id_}" label="cod" task_id="{id_}" subset="{subset}">'
        f'<box frame="{frame}" {BOX}/></track>'
        for id_, subset, *_, frame in tasks
    )
    xml = (
        f"<annotations><meta><project><tasks>{meta}</tasks></project></meta>{tracks}</annotations>"
    )
    path = make_files({"annotations.xml": xml, "1.mp4": "", "2.mp4": "", "3.mp4": ""})
    frames = {
        split: [(frame.path.name, frame.video_index) for frame in labels.frames]
        for split, labels in read_all_splits(path).items()
    }
    assert frames == {"train": [("1.mp4", 12), ("3.mp4", 2)], "val": [("2.mp4", 4)]}


def test_image_with_only_unsupported_shapes_is_not_negative(make_files):
    xml = f"""<annotations><image name="a.png"><box label="cod" {BOX}/></image>
    <image name="b.png"><cuboid label="cod"/></image><image name="c.png"/></annotations>"""
    labels = read_labels(make_files({"a.xml": xml, "a.png": None, "b.png": None, "c.png": None}))
    assert [(frame.path.stem, len(frame.fish)) for frame in labels.frames] == [("a", 1), ("c", 0)]
    assert "image b.png, a shape: skipped, cuboid shapes are not supported" in labels.problems[0]
