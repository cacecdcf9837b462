import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from mmfish.apis.check import check
from mmfish.checking.fish import check_fish, fit_species_shape_models
from mmfish.checking.splits import check_splits
from mmfish.checking.training import check_training_splits
from mmfish.cli.app import build_app
from mmfish.errors import MmfishError
from mmfish.geometry.points import to_xy
from mmfish.io.labels import write_labels
from mmfish.io.media.images import read_image, write_image
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

SIDE = {"snout": 0.5, "eye": 0.42 - 0.03j, "dorsal": 0.1 - 0.14j, "adipose": -0.25 - 0.08j}
SIDE |= {"tail": -0.5, "anal": -0.2 + 0.1j, "pelvic": 0.13j, "pectoral": 0.3 + 0.08j}
TOP = {"snout": 0.5, "left_eye": 0.42 - 0.04j, "right_eye": 0.42 + 0.04j, "back": 0, "tail": -0.5}
TOP |= {"left_fin": 0.25 - 0.1j, "right_fin": 0.25 + 0.1j}
MIDLINE = {"head": 0.5, "tail": -0.5}


def render_labels(directory, body, images=20, seed=0):
    """Five bent fish per image, each drawn with a thick head."""
    random, frames = np.random.default_rng(seed), []
    mean = np.array(list(body.values()), complex)
    for number in range(images):
        shapes = mean + random.normal(0, 0.005, (5, len(mean), 2)) @ [1, 1j]
        shapes += 1j * random.normal(0, 0.15, (5, 1)) * mean.real**2
        if body is SIDE:
            shapes[::2] = shapes[::2].conj()
        axes = 50 * np.exp(2j * np.pi * random.random((5, 1)))
        centers = 40 + 40j + 70 * np.arange(5)[:, None]
        pixels = np.full((80, 360, 3), 200, np.uint8)
        for head, tail in to_xy(centers + axes * [0.4, -0.5]).astype(int).tolist():
            cv2.line(pixels, head, tail, (40, 40, 40), 3)
            cv2.circle(pixels, head, 7, (40, 40, 40), -1)
        path = directory / f"{seed}_{number}.png"
        write_image(path, pixels)
        frames.append(Frame(path, 360, 80, Fish.create(to_xy(centers + axes * shapes)), number))
    return LabelSet(directory, Skeleton(tuple(body)), frames)


def run_command(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def list_findings(labels):
    return [(f.kind, f.frame.id, f.fish) for f in check_splits({"train": labels}).findings]


@pytest.mark.parametrize("body", [SIDE, TOP, MIDLINE])
def test_clean_labels_have_no_findings(tmp_path, body):
    assert list_findings(render_labels(tmp_path, body)) == []


@pytest.mark.parametrize(
    ("body", "order", "kind"),
    [
        (SIDE, [4, 1, 2, 3, 0, 5, 6, 7], "head_tail_swapped"),
        (SIDE, [3, 6, 0, 7, 1, 2, 4, 5], "shuffled_points"),
        (TOP, [0, 2, 1, 3, 4, 6, 5], "left_right_swapped"),
        (TOP, [0, 2, 1, 3, 4, 5, 6], "left_right_swapped"),
        (TOP, [4, 1, 2, 3, 0, 5, 6], "head_tail_swapped"),
        (MIDLINE, [1, 0], "head_tail_swapped"),
    ],
)
def test_frequent_error_is_classified(tmp_path, body, order, kind):
    labels = render_labels(tmp_path, body)
    for frame in labels.frames[:12]:
        frame.fish.keypoints[2] = frame.fish.keypoints[2, order]
    assert sorted(list_findings(labels)) == [(kind, number, 2) for number in range(12)]


@pytest.mark.parametrize("fraction", [0.1, 0.2, 0.3])
def test_shuffled_points_have_high_recall_and_few_false_positives(tmp_path, fraction):
    labels, random = render_labels(tmp_path, SIDE, images=60), np.random.default_rng(1)
    wrong = random.random((60, 5)) < fraction
    for number, row in np.argwhere(wrong):
        random.shuffle(labels.frames[number].fish.keypoints[row])
    flagged = np.zeros_like(wrong)
    for finding in check_fish(labels, fit_species_shape_models(labels)):
        flagged[finding.frame.id, finding.fish] = True
    assert flagged[wrong].mean() >= 0.95
    assert flagged[~wrong].mean() <= 0.02


def test_stray_points_are_named_and_the_furthest_comes_first(tmp_path):
    labels = render_labels(tmp_path, SIDE)
    labels.frames[3].fish.keypoints[1, 2] += 15
    labels.frames[7].fish.keypoints[4, 6] += 60
    far, near = check_splits({"train": labels}).findings
    assert (far.kind, far.frame.id, far.fish, near.frame.id) == ("stray_point", 7, 4, 3)
    assert far.detail.startswith("pelvic")


def test_duplicate_label_is_found_and_crossing_fish_are_not(tmp_path):
    labels = render_labels(tmp_path, SIDE)
    twice, crossing = labels.frames[:2]
    twice.fish = twice.fish[[0, 1, 2, 1]]
    twice.fish.keypoints[3] += 0.7
    crossing.fish = crossing.fish[[0, 0]]
    crossing.fish.keypoints[1] = 80 - crossing.fish.keypoints[1]
    assert list_findings(labels) == [("duplicate_fish", 0, 3)]


def test_resized_copy_in_val_is_found(tmp_path):
    train, val = render_labels(tmp_path, SIDE), render_labels(tmp_path, SIDE, images=5, seed=1)
    assert check_training_splits(train, val) == []
    write_image(tmp_path / "copy.jpg", cv2.resize(read_image(train.frames[4].path), (720, 160)))
    val.frames.append(Frame(tmp_path / "copy.jpg", 720, 160, Fish.create_empty(len(SIDE)), 99))
    [line] = check_training_splits(train, val)
    assert line.startswith("same picture in train and val (1)")
    assert "copy.jpg" in line
    assert "0_4.png" in line


def test_empty_and_inverted_masks_are_found(tmp_path):
    frames = []
    for number, rows in enumerate((10, 0, 75, 20)):
        frame = render_labels(tmp_path, MIDLINE, images=1, seed=number).frames[0]
        write_image(tmp_path / f"mask{number}.png", np.uint8(255) * (np.mgrid[:80, :360][0] < rows))
        frames.append(
            replace(
                frame,
                id=number,
                fish=Fish.create_empty(0),
                mask_path=tmp_path / f"mask{number}.png",
            )
        )
    assert list_findings(LabelSet(tmp_path, Skeleton(), frames)) == [
        ("odd_mask", 2, None),
        ("odd_mask", 1, None),
    ]


def test_check_command_prints_and_draws_findings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = render_labels(tmp_path / "set", SIDE)
    labels.frames[2].fish.keypoints[0, 3] += 40
    write_labels(labels, "set/a.json", "coco")
    labels.frames[0].path.unlink()
    labels.frames[1].path.write_bytes(b"")

    report = json.loads(run_command("check", "set", "--json").stdout)
    assert report["splits"]["train"]["fish"] == 100
    assert [f["kind"] for f in report["findings"]] == [
        "unreadable_image",
        "missing_image",
        "stray_point",
    ]
    assert (report["findings"][2]["image_id"], report["findings"][2]["fish_index"]) == (2, 0)
    assert read_image(tmp_path / report["sheet"]).std() > 10
    assert "0_2.png, fish 1: adipose" in run_command("check", "set").stdout
    assert (
        "dota cannot hold keypoints: 800 left out"
        in run_command("convert", "set", "out", "--to", "dota").output
    )


def test_large_images_that_differ_by_a_small_fish_are_not_duplicates(tmp_path):
    splits = {}
    for name, positions in (("train", [500]), ("val", [500, 900])):
        splits[name] = LabelSet(tmp_path, Skeleton(), [])
        for x in positions:
            tank = cv2.circle(np.full((2000, 2000), 90, np.uint8), (1000, 1000), 900, 220, -1)
            write_image(tmp_path / f"{name}{x}.jpg", cv2.line(tank, (x, 800), (x + 30, 800), 60, 6))
            splits[name].frames.append(
                Frame(tmp_path / f"{name}{x}.jpg", 2000, 2000, Fish.create_empty(0), x)
            )
    findings = [finding for finding in check_splits(splits).findings if finding.frame]
    assert [(f.kind, f.frame.id) for f in findings] == [("same_picture", 500)]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda frame: frame.path.unlink(), "none of its images can be read"),
        (lambda frame: frame.path.write_bytes(b"text"), "none of its images can be read"),
        (lambda frame: setattr(frame, "fish", frame.fish[:0]), "it has no fish"),
        (lambda frame: frame.fish.crowd.fill(True), "it has no fish"),
        (lambda frame: frame.fish.keypoints.__iadd__(1000), "it has no fish"),
    ],
)
def test_unusable_set_fails_check_and_training(tmp_path, monkeypatch, damage, cause):
    monkeypatch.chdir(tmp_path)
    labels = render_labels(tmp_path / "set", MIDLINE, images=2)
    for frame in labels.frames:
        damage(frame)
    write_labels(labels, "labels.json", "coco")
    result = run_command("check", "labels.json")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "Nothing looks wrong" not in result.stdout
    with pytest.raises(MmfishError, match=f"val split is unusable, as {cause}"):
        check_training_splits(render_labels(tmp_path, MIDLINE, images=2, seed=1), labels)


@pytest.mark.parametrize("foreground_rows", [72, 80])
def test_training_refuses_whole_image_masks(tmp_path, foreground_rows):
    mask = np.zeros((80, 360), np.uint8)
    mask[:foreground_rows] = 255
    write_image(tmp_path / "mask.png", mask)
    frames = [
        replace(frame, fish=Fish.create_empty(0), mask_path=tmp_path / "mask.png")
        for frame in render_labels(tmp_path, MIDLINE, images=3).frames
    ]
    train, val = (LabelSet(tmp_path, Skeleton(), part) for part in (frames[:2], frames[2:]))
    with pytest.raises(MmfishError, match=r"2 of 2 masks .* cover the whole image"):
        check_training_splits(train, val)


def test_species_that_only_val_has_is_reported(tmp_path):
    train = replace(render_labels(tmp_path, MIDLINE, images=2), categories=("cod",))
    val = replace(render_labels(tmp_path, MIDLINE, images=2, seed=1), categories=("trout",))
    [problem] = check_training_splits(train, val)
    assert problem.kind == "untrained_labels"
    assert "only val has the species trout" in problem


def test_contact_sheet_replaces_only_its_own_unmodified_file(tmp_path):
    labels = render_labels(tmp_path, SIDE)
    labels.frames[2].fish.keypoints[0, 3] += 40
    write_labels(labels, tmp_path / "a.json", "coco")
    arguments = "check", tmp_path / "a.json", "--sheet"
    photo, sheet = labels.frames[0].path, tmp_path / "sheet.jpg"
    content = photo.read_bytes()
    with pytest.raises(MmfishError, match="is also an input"):
        check(tmp_path / "a.json", sheet=photo, overwrite=True)
    assert photo.read_bytes() == content
    assert [run_command(*arguments, sheet).exit_code for _ in range(2)] == [0, 0]
    sheet.write_bytes(b"edited")
    with pytest.raises(MmfishError, match="was modified"):
        check(tmp_path / "a.json", sheet=sheet)
    assert sheet.read_bytes() == b"edited"
    assert run_command(*arguments, sheet, "--overwrite").exit_code == 0
    assert read_image(sheet).std() > 10
