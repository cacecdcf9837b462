import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import sleap_io
import yaml
from pycocotools.coco import COCO

from mmfish.apis.convert import convert
from mmfish.errors import MmfishError
from mmfish.geometry.corners import rotated_to_corners
from mmfish.io.labels import read_labels, read_splits, write_labels
from mmfish.io.labels.export import count_features
from mmfish.io.labels.formats import WRITERS
from mmfish.io.masks import read_mask
from mmfish.io.media.frames import read_frame
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

SKELETON = Skeleton(("snout", "=left", "høyre", "fork"), edges=((0, 3),), pairs=((1, 2),))


@pytest.fixture
def labels(make_files, tmp_path):
    """A set with every feature, on images of one name in three directories."""
    random, frames = np.random.default_rng(0), []
    for number, count in enumerate((3, 1, 0)):
        path = make_files({f"in/{number}/fish.png": np.full((100, 200, 3), number, np.uint8)})
        centers = random.uniform(40, 60, (count, 2))
        rotated = np.c_[centers, np.tile([40, 10], (count, 1)), random.uniform(-89, 89, count)]
        visibility = np.tile([2, 1, 0, 2], (count, 1))
        visibility[:1] = 2
        fish = Fish.create(
            random.uniform(1, 99, (count, 4, 2)),
            visibility=visibility,
            boxes=np.c_[centers - 20, centers + 30],
            rotated_boxes=rotated,
            outlines=[[np.array([[0, 0], [30, 2], [33, 9], [9, 20], [1, 8]]) + c] for c in centers],
            areas=np.full(count, 300),
            scores=np.full(count, 0.5),
            categories=np.arange(count) % 2,
            track_ids=np.arange(count) * 5,
        )
        frames.append(Frame(path, 200, 100, fish, number + 10, mm_per_px=0.125))
    return LabelSet(tmp_path / "in", SKELETON, frames, ("cod", "ling"), (4, 7))


NUMERIC_FEATURES = {
    "keypoints": lambda labels: labels.concatenate_fish().keypoints,
    "boxes": lambda labels: labels.concatenate_fish().boxes,
    "rotated boxes": lambda labels: rotated_to_corners(labels.concatenate_fish().rotated_boxes),
    "outlines": lambda labels: np.array(labels.concatenate_fish().outlines.tolist()),
    "hidden flags": lambda labels: labels.concatenate_fish().visibility,
    "areas": lambda labels: labels.concatenate_fish().areas,
    "scores": lambda labels: labels.concatenate_fish().scores,
    "tracks": lambda labels: labels.concatenate_fish().track_ids,
    "scales": lambda labels: [1000 * f.mm_per_px for f in labels.frames if len(f.fish)],
    "edges": lambda labels: labels.skeleton.edges,
    "left and right pairs": lambda labels: labels.skeleton.pairs,
}
TEXT_FEATURES = {
    "point names": lambda labels: labels.skeleton.names,
    "species": lambda labels: [
        labels.categories[index] for index in labels.concatenate_fish().categories
    ],
}


@pytest.mark.parametrize("format_", sorted(WRITERS.keys() - {"masks"}))
def test_each_feature_round_trips_or_is_reported_as_lost(labels, tmp_path, format_):
    notes = write_labels(labels, tmp_path / "out", format_)
    restored = read_labels((tmp_path / "out").rename(tmp_path / "moved"))
    expected_kinds = ["unlabeled_image"] if format_ == "deeplabcut" else []
    assert [problem.kind for problem in restored.problems] == expected_kinds
    for feature in count_features(labels):
        if any(f"cannot hold {feature}:" in note for note in notes):
            assert feature not in WRITERS[format_].features
        elif feature in TEXT_FEATURES:
            assert TEXT_FEATURES[feature](restored) == TEXT_FEATURES[feature](labels)
        else:
            np.testing.assert_allclose(
                NUMERIC_FEATURES[feature](restored), NUMERIC_FEATURES[feature](labels), atol=0.02
            )
    contents = [(read_frame(frame)[0, 0, 0], len(frame.fish)) for frame in restored.frames]
    loses_negatives = any("cannot hold images without fish" in note for note in notes)
    assert contents == [(0, 3), (1, 1), (2, 0)][: 2 if loses_negatives else 3]


def test_masks_round_trip_exactly_through_coco(labels, tmp_path):
    write_labels(labels, tmp_path / "masked", "masks")
    convert(tmp_path / "masked", tmp_path / "a.json", "coco")
    for frame, restored in zip(labels.frames, read_labels(tmp_path / "a.json").frames, strict=True):
        assert np.array_equal(read_mask(restored), read_mask(frame))


@pytest.mark.parametrize("format_", ["coco", "yolo", "labelme", "dota"])
def test_non_rectangular_corners_are_preserved(make_files, tmp_path, format_):
    line = "10.00 20.00 90.00 24.00 88.00 40.00 11.00 45.00 cod 0\n"
    convert(make_files({"in/a.txt": line, "in/a.png": None}), tmp_path / "intermediate", format_)
    convert(tmp_path / "intermediate", tmp_path / "out", "dota")
    assert (tmp_path / "out/labelTxt/a.txt").read_text() == line


def test_pycocotools_loads_the_coco_output(labels, tmp_path):
    write_labels(labels, tmp_path / "out/a.json", "coco")
    loaded = COCO(str(tmp_path / "out/a.json"))
    assert (loaded.getImgIds(), loaded.getCatIds()) == ([10, 11, 12], [4, 7])
    assert loaded.imgs[11]["file_name"] == "../in/1/fish.png"
    [fish] = loaded.imgToAnns[11]
    mask = read_mask(labels.frames[1])
    assert (loaded.annToMask(fish) != mask).sum() < 0.03 * mask.sum()


@pytest.mark.parametrize("name", ["a.slp", "directory"])
def test_sleap_io_loads_the_sleap_output_with_its_images(labels, tmp_path, name):
    write_labels(labels, tmp_path / name, "sleap")
    loaded = sleap_io.load_slp(str(next(tmp_path.rglob("*.slp"))))
    np.testing.assert_allclose(loaded[0].numpy() + 0.5, labels.frames[0].fish.keypoints)
    assert loaded[1].image[0, 0, 0] == 1


def test_crowds_and_points_outside_the_image_are_reported_for_yolo(labels, tmp_path):
    labels.frames[0].fish.crowd[2] = True
    labels.frames[0].fish.keypoints[0, 0] = 250, 50
    notes = "\n".join(write_labels(labels, tmp_path / "out", "yolo"))
    assert "crowd regions: 1 left out" in notes
    assert "outside the image: 1 left out" in notes
    assert read_labels(tmp_path / "out").frames[0].fish.labeled[:, 0].tolist() == [False, True]


@pytest.mark.parametrize("format_", WRITERS)
def test_converting_keeps_train_and_val_apart(labels, tmp_path, format_):
    write_labels(replace(labels, frames=labels.frames[:1]), tmp_path / "in/train.json", "coco")
    write_labels(replace(labels, frames=labels.frames[1:2]), tmp_path / "in/val.json", "coco")
    convert(tmp_path / "in", tmp_path / "out", format_)
    gray_levels = [
        [read_frame(f)[0, 0, 0] for f in side.frames] for side in read_splits(tmp_path / "out")
    ]
    assert gray_levels == [[0], [1]]
    with pytest.raises(MmfishError, match="one file would mix"):
        convert(tmp_path / "in", tmp_path / "all.json", "coco")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("target", ["in/a.json", "in", "in/0/../a.json", "in/0/fish.png"])
def test_convert_never_overwrites_its_input(labels, tmp_path, target, overwrite):
    write_labels(labels, tmp_path / "in/a.json", "coco")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(MmfishError, match=r"input|not a directory"):
        convert(tmp_path / "in/a.json", tmp_path / target, "coco", overwrite=overwrite)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("format_", ["coco", "labelme", "yolo", "deeplabcut", "dota", "tps"])
def test_damaged_file_is_read_or_raises_mmfish_error(labels, tmp_path, format_):
    write_labels(labels, tmp_path / "out", format_)
    files = sorted(path for path in (tmp_path / "out").rglob("*.*") if path.suffix != ".png")
    values = ["null", "[]", "{}", '"x"', "-1", "1e300", "[[1]]", "true", "", "9" * 30, "nan"]
    random, reported_count = np.random.default_rng(0), 0
    for _ in range(150):
        file = files[random.integers(len(files))]
        text = file.read_text("utf-8")
        spans = [match.span() for match in re.finditer(r'"[^"]*"|\[[^][]*\]|[\w.]+', text)] or [
            (0, 0)
        ]
        start, end = spans[random.integers(len(spans))]
        file.write_text(text[:start] + random.choice(values) + text[end:], "utf-8")
        try:
            reported_count += bool(read_labels(tmp_path / "out").problems)
        except MmfishError:
            reported_count += 1
        file.write_text(text, "utf-8")
    assert reported_count > 20


def test_convert_replaces_modified_file_only_with_overwrite(labels, tmp_path):
    source, out = tmp_path / "in/a.json", tmp_path / "b.json"
    write_labels(labels, source, "coco")
    convert(source, out, "coco")
    out.write_text("edited")
    with pytest.raises(MmfishError, match="overwrite"):
        convert(source, out, "coco")
    assert out.read_text() == "edited"
    convert(source, out, "coco", overwrite=True)
    assert len(read_labels(out).frames) == 3


def test_overwriting_directory_removes_stale_labels_and_keeps_other_files(labels, tmp_path):
    source, out = tmp_path / "in/a.json", tmp_path / "out"
    write_labels(labels, source, "coco")
    convert(source, out, "labelme")
    (out / "notes.md").write_text("mine")
    write_labels(replace(labels, frames=labels.frames[:1]), source, "coco")
    with pytest.raises(MmfishError, match="overwrite"):
        convert(source, out, "labelme")
    convert(source, out, "labelme", overwrite=True)
    assert len(read_labels(out).frames) == 1
    assert (out / "notes.md").read_text() == "mine"


def test_yolo_output_has_disjoint_train_and_val(labels, tmp_path):
    notes = write_labels(labels, tmp_path / "in/plain", "yolo")
    assert any("identical train and val" in note for note in notes)
    out = tmp_path / "out"
    convert(tmp_path / "in/plain", out, "yolo")
    config = yaml.safe_load((out / "data.yaml").read_text())
    train, val = ((out / config[split]).read_text().splitlines() for split in ("train", "val"))
    assert sorted(out / name for name in train + val) == sorted((out / "images").iterdir())
    assert [len(side.frames) for side in read_splits(out)] == [len(train), len(val)] == [2, 1]
    result = convert(out, tmp_path / "all.json", "coco")
    assert result.images == len(read_labels(out).frames) == 3
    assert "cannot hold the division into train and val" in result.losses[0]


@pytest.mark.parametrize("format_", ["coco", "yolo", "labelme", "deeplabcut", "tps"])
def test_convert_keeps_model_labelled_note(labels, tmp_path, format_):
    description = "Model-labelled by mmfish label."
    write_labels(replace(labels, description=description), tmp_path / "in/a.json", "coco")
    assert convert(tmp_path / "in/a.json", tmp_path / "intermediate", format_).is_model_labeled
    convert(tmp_path / "intermediate", tmp_path / "b.json", "coco")
    assert json.loads((tmp_path / "b.json").read_text())["info"]["description"] == description


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file size limit")
def test_full_disk_under_slp_output_gives_one_line_error(labels, tmp_path):
    import resource

    write_labels(labels, tmp_path / "in/a.json", "coco")
    command = ["convert", tmp_path / "in/a.json", tmp_path / "a.slp", "--to", "sleap"]
    process = subprocess.run(
        [sys.executable, "-m", "mmfish", *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    [message] = process.stderr.splitlines()
    assert process.returncode == 1
    assert f"Cannot write {tmp_path / 'a.slp'}" in message
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
