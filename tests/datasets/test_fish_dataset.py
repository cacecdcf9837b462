import json
import shutil
from operator import attrgetter

import cv2
import numpy as np
import pytest

from mmfish.datasets import FishDataset
from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import write_image
from mmfish.structures import Fish

CROP = {"type": "mmfish.RandomFishCrop", "size": 128, "foreground_probability": 1}
PATCHES = {
    "type": "mmfish.RandomFishPatches",
    "size": (192, 96),
    "outlier_probability": 0,
    "error": 0.01,
}
WHOLE = {"type": "mmfish.RandomFishCrop", "degrees": 0, "zoom": 1}


def draw_keypoint_dots(labels, directory, point):
    """The labels, with an image that is black but for a dot on one point of each fish."""
    frame = labels.frames[0]
    image = np.zeros((1000, 1000, 3), np.uint8)
    for center in frame.fish.keypoints[:, point]:
        cv2.circle(
            image, np.rint((center - 0.5) * 16).astype(int).tolist(), 64, (255,) * 3, -1, shift=4
        )
    frame.path = directory / "dots.png"
    write_image(frame.path, image)
    return labels


@pytest.mark.parametrize(("view", "flip_partner"), [("side", 1), ("top", 3)])
def test_targets_align_under_rotation_and_flip(make_labels, tmp_path, view, flip_partner):
    np.random.seed(0)
    labels = draw_keypoint_dots(make_labels(view, count=12), tmp_path, 1)
    dataset = FishDataset([CROP, PATCHES], labels=labels, prior={"scale": 1})
    dotted_points, reflections = set(), set()
    for _ in range(30):
        sample = dataset[0]
        crop, patches = sample["crop"]["fish"], sample["patches"]
        to_patch = np.divide(PATCHES["size"], dataset.prior.window)
        in_patches = patches["fish"]["keypoints"] * to_patch + (96, 48)
        pairs = [(sample["img"], fish) for fish in crop["keypoints"][crop["visible"].all(axis=1)]]
        pairs += zip(patches["pixels"][patches["fish"]["images"]], in_patches, strict=True)
        for image, fish in pairs:
            positions = fish.astype(int).clip(0, np.subtract(image.shape[1::-1], 1))
            bright_indices = {
                point
                for point in (1, flip_partner)
                if image[positions[point, 1], positions[point, 0], 0] > 128
            }
            assert bright_indices
            dotted_points |= bright_indices
        reflections |= set(crop["mirrored"].tolist())
    assert dotted_points == {1, flip_partner}
    assert reflections == ({False, True} if view == "side" else {False})


def build_edited_dataset(demo_set, directory, edit):
    shutil.copytree(demo_set, directory / "set")
    content = json.loads((demo_set / "train.json").read_text())
    edit(content)
    (directory / "set" / "train.json").write_text(json.dumps(content))
    return FishDataset([WHOLE], labels=directory / "set", prior={"scale": 1, "mirror": False})


@pytest.mark.parametrize("crowd", [0, 1])
def test_crowd_or_a_fish_without_keypoints_is_ignored(demo_set, tmp_path, crowd):
    def edit(content):
        content["annotations"][0] |= {"keypoints": [0] * 18, "num_keypoints": 0, "iscrowd": crowd}

    crop = build_edited_dataset(demo_set, tmp_path, edit)[0]["crop"]
    before = read_labels(demo_set / "train.json").frames[0].fish
    x, y = before.boxes[0].reshape(2, 2).mean(axis=0).astype(int)
    assert crop["ignored"][0, y, x]
    assert len(crop["fish"]["sizes"]) == len(before) - 1


def flatten_stats(prior):
    """Covariances stand for the components, whose axes without variance may point anywhere."""
    shape = prior.shape
    parts = [prior.size, prior.largest, prior.scale, prior.window, prior.box_margins]
    parts += [prior.area_share, shape.mean, shape.valid_limit, shape.outlier_limit]
    for fit in (shape.deformation, shape.head_aligned):
        parts += [fit.mean, (fit.directions.T * fit.variances @ fit.directions).ravel()]
    return np.hstack(parts)


def test_unlabeled_keypoint_does_not_affect_stats(demo_set, tmp_path):
    def hide(point):
        def edit(content):
            for fish in content["annotations"][::3]:
                fish["keypoints"][3:6] = point

        return edit

    hidden = build_edited_dataset(demo_set, tmp_path / "a", hide([0, 0, 1]))
    absent = build_edited_dataset(demo_set, tmp_path / "b", hide([77, 77, 0]))
    assert flatten_stats(hidden.prior) == pytest.approx(flatten_stats(absent.prior), abs=1e-9)
    choices = attrgetter(
        "skeleton", "shape.two_flanks", "mirror", "upright", "categories", "category_ids", "crops"
    )
    assert choices(hidden.prior) == choices(absent.prior)
    assert not hidden[0]["crop"]["fish"]["labeled"][0, 1]


def test_image_without_fish_is_a_negative(demo_set):
    dataset = FishDataset([CROP, PATCHES], labels=demo_set)
    [empty, *_] = (row for row, frame in enumerate(dataset.labels.frames) if not len(frame.fish))
    sample = dataset[empty]
    for part in (sample["crop"], sample["patches"]):
        assert not len(part["fish"]["sizes"])
        assert not part["ignored"].any()


def test_unreadable_image_is_skipped_and_reported(demo_set, tmp_path):
    dataset = build_edited_dataset(demo_set, tmp_path, lambda _: None)
    dataset.labels.frames[0].path.write_bytes(b"broken")
    assert dataset[0]["img"].any()
    assert "0001.jpg" in dataset.unreadable[0]


def test_labels_without_keypoints_are_refused(make_labels, tmp_path):
    labels = draw_keypoint_dots(make_labels(count=3), tmp_path, 0)
    labels.frames[0].fish.keypoints[:, 1:] = np.nan
    labels.frames[0].fish.visibility[:, 1:] = 0
    write_labels(labels, tmp_path / "one.json", "coco")
    dataset = FishDataset(labels=tmp_path / "one.json", val_labels=tmp_path / "one.json")
    with pytest.raises(MmfishError, match=r"one\.json has no fish with two or more keypoints"):
        _ = dataset.prior


def test_images_with_only_boxes_get_a_tenth_of_the_samples(demo_set):
    labels = read_labels(demo_set / "train.json")
    for frame in labels.frames[12:]:
        frame.fish = Fish.create(frame.fish.keypoints * np.nan, boxes=frame.fish.boxes)
    np.random.seed(0)
    dataset = FishDataset(labels=labels)
    examples = [dataset[index % 60]["example"] for index in range(600)]
    is_box_only = [len(example.ignored) > 0 and not len(example.fish) for example in examples]
    assert 0.03 < np.mean(is_box_only) < 0.12
