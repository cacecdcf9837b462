import numpy as np
import pytest

from mmfish.datasets import FishDataset
from mmfish.datasets.transforms import FillBlankBackground, RandomBoxPaste, RandomMaskClutter

MAGENTA = (255, 0, 255)


@pytest.fixture(autouse=True)
def seed_numpy():
    np.random.seed(0)


def test_clutter_images_have_no_keypoint_targets(demo_set):
    options = {"probability": 1, "empty_probability": 1, "patch_probability": 1}
    pipeline = [
        {"type": "mmfish.RandomFishCrop", "size": 128, "foreground_probability": 1},
        {"type": "mmfish.RandomFishPatches", "size": (96, 32), "count": 4},
        {"type": "mmfish.RandomKeypointClutter", **options},
    ]
    results = FishDataset(pipeline, labels=demo_set)[0]
    for targets in results["crop"], results["patches"]:
        assert not targets["ignored"].any()
        assert {len(values) for values in targets["fish"].values()} == {0}


@pytest.mark.parametrize("empty_probability", [0, 1])
def test_mask_clutter_keeps_exactly_the_masked_pixels(empty_probability):
    mask = np.zeros((64, 128), np.uint8)
    mask[20:40, 30:90] = 1
    image = np.full((64, 128, 3), MAGENTA, np.uint8)
    transform = RandomMaskClutter(1, empty_probability)
    results = transform({"img": image, "mask": mask, "ignored": np.zeros_like(mask)})
    is_original = (results["img"] == MAGENTA).all(axis=2)
    assert is_original[21:39, 31:89].all() == results["mask"].any() != empty_probability
    assert not is_original[:10].any()


@pytest.mark.parametrize(("gray", "is_filled"), [(0, True), (255, True), (30, False)])
def test_only_a_blank_background_is_filled(gray, is_filled):
    image = np.full((64, 64, 3), gray, np.uint8)
    image[20:40, 10:50] = 120
    FillBlankBackground(probability=1)({"img": image})
    assert (image[23:37, 13:47] == 120).all()
    assert (image[:15] != gray).any() == is_filled


def test_each_pasted_fish_has_its_box_and_species():
    transform, pasted_count = RandomBoxPaste(), 0
    for _ in range(60):
        image = np.full((128, 128, 3), 200, np.uint8)
        image[50:60, 40:70] = 20
        results = transform(
            {
                "img": image,
                "gt_bboxes": np.array([[40, 50, 70, 60]], np.float32),
                "gt_bboxes_labels": np.array([3]),
                "gt_ignore_flags": np.array([False]),
            }
        )
        is_labeled = np.zeros((128, 128), bool)
        for left, top, right, bottom in results["gt_bboxes"].astype(int):
            assert (image[top + 1 : bottom - 1, left + 1 : right - 1] < 150).mean() > 0.8
            is_labeled[top - 1 : bottom + 1, left - 1 : right + 1] = True
        assert (image[~is_labeled] > 150).all() and set(results["gt_bboxes_labels"]) == {3}
        pasted_count += len(results["gt_bboxes"]) - 1
    assert pasted_count > 15
