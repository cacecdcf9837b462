from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import find_objects

from mmfish.errors import MmfishError
from mmfish.geometry.instance_maps import find_bounding_slices
from mmfish.geometry.outlines import compute_outline_area
from mmfish.io.labels import read_all_splits
from mmfish.io.masks import decode_mask_fish, read_mask_file, read_mask_fish

MASK = np.zeros((60, 80), bool)
MASK[5:25, 5:40] = MASK[35:55, 30:70] = True
NUMBERED = MASK * np.where(np.arange(60) < 30, 1, 7)[:, None]
DILATED = cv2.dilate(MASK.astype(np.uint8), np.ones((7, 7))) > 0
ENCODINGS = {
    "ones.png": MASK * 1,
    "white.png": MASK * 255,
    "black.png": ~MASK * 255,
    "lossy.jpg": MASK * 255,
    "lossy_black.jpg": ~MASK * 255,
    "blurred.png": cv2.GaussianBlur(MASK * 255.0, (3, 3), 0.6),
    "numbered.png": NUMBERED,
    "background_one.png": NUMBERED + 1,
    "void_band.png": np.where(DILATED & ~MASK, 255, NUMBERED),
    "trimap.png": np.select([MASK, DILATED], [1, 3], 2),
    "red.png": MASK[..., None] * [128, 0, 0],
    "red_on_blue.png": np.where(MASK[..., None], [255, 0, 0], [0, 0, 255]),
    "opaque.png": MASK[..., None] * [255, 255, 255, 0] + [0, 0, 0, 255],
    "cut_out.png": MASK[..., None] * [0, 0, 0, 255] + [90, 90, 90, 0],
}


def draw_ellipses(*ellipses):
    """Each is a value, center x, center y, length, width and angle. Later ones are on top."""
    values = np.zeros((400, 500), np.uint8)
    for value, x, y, length, width, angle in ellipses:
        cv2.ellipse(values, ((x, y), (length, width), angle), value, -1)
    return values


def draw_part_mask(angle, scale=1.0):
    """One fish with indices for its body, head, dorsal fin, tail fin and eye."""
    values = np.zeros((400, 500), np.uint8)
    cv2.fillPoly(values, [np.array([[165, 200], [110, 165], [110, 235]])], 4)
    cv2.fillPoly(values, [np.array([[210, 185], [230, 150], [290, 185]])], 3)
    body = draw_ellipses((1, 250, 200, 200, 60, 0))
    body[:, 300:] *= 2
    values = cv2.circle(np.where(body, body, values), (325, 195), 5, 5, -1)
    transform = cv2.getRotationMatrix2D((250, 200), angle, scale)
    return cv2.warpAffine(values, transform, (500, 400), flags=cv2.INTER_NEAREST)


def measure_areas(pixels):
    return [
        compute_outline_area(outline)
        for outline in decode_mask_fish(pixels, Path("a.png")).outlines
    ]


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_two_fish(tmp_path, name):
    Image.fromarray(ENCODINGS[name].astype(np.uint8)).save(tmp_path / name)
    instance_map = read_mask_file(tmp_path / name)
    assert np.array_equal(instance_map > 0, MASK)
    assert instance_map.max() == 2


@pytest.mark.parametrize(
    "second_fish",
    [
        (250, 235, 200, 50, 0),  # side by side
        (250, 200, 200, 50, 60),  # crossing
        (310, 215, 200, 50, 10),
        (410, 200, 160, 50, 0),  # in line
        (330, 200, 200, 50, 0),
        (250, 260, 90, 22, 80),  # a small fish
    ],
)
@pytest.mark.parametrize(
    "palette", [[0, 1, 2], [0, 1000, 1001], [[0] * 3, [255, 0, 0], [0, 255, 0]]]
)
def test_instance_ids_separate_touching_fish(second_fish, palette):
    values = draw_ellipses((1, 250, 200, 200, 50, 0), (2, *second_fish))
    expected = sorted(np.bincount(values.ravel())[1:], reverse=True)
    pixels = np.array(palette, np.uint16)[values]
    np.testing.assert_allclose(measure_areas(pixels), expected, rtol=0.03)


@pytest.mark.parametrize("angle", [0, 30, 135])
@pytest.mark.parametrize("scale", [0.25, 1])
@pytest.mark.parametrize("indices", [[0, 1, 2, 3, 4, 5], [1, 3, 2, 3, 4, 2], [0, 1, 1, 2, 2, 1]])
def test_part_indices_are_merged_into_one_fish(angle, scale, indices):
    values = draw_part_mask(angle, scale)
    areas = measure_areas(np.array(indices, np.uint8)[values])
    np.testing.assert_allclose(areas, [np.count_nonzero(values)], rtol=0.05)


def test_separate_fish_with_one_class_index_stay_separate():
    values = draw_ellipses(*[(1 + (y > 250), 250, y, 200, 50, 0) for y in (100, 200, 300)])
    assert len(measure_areas(values)) == 3


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8), "is a photo"),
        (cv2.GaussianBlur(np.where(MASK, 40, 200).astype(np.uint8), (9, 9), 2), "is a photo"),
        (np.full((60, 80), 255, np.uint8), "one non-zero value in every pixel"),
    ],
)
def test_image_that_is_not_a_mask_is_refused(pixels, cause):
    with pytest.raises(MmfishError, match=rf"a\.png.*{cause}"):
        measure_areas(pixels)


def test_part_masks_are_read_from_annotations_directories(tmp_path):
    for split, angle in (("training", 0), ("validation", 40)):
        for directory in ("images", "annotations"):
            (tmp_path / directory / split).mkdir(parents=True)
            Image.fromarray(draw_part_mask(angle) + 1).save(tmp_path / directory / split / "a.png")
    splits = read_all_splits(tmp_path)
    assert list(splits) == ["train", "val"]
    [frame] = splits["val"].frames
    assert frame.path == tmp_path / "images" / "validation" / "a.png"
    assert len(read_mask_fish(frame)) == 1


def test_empty_mask_has_no_fish():
    assert measure_areas(np.zeros((60, 80), np.uint8)) == []


def test_bounding_slices_match_scipy():
    instance_map = np.random.default_rng(0).permutation(60).reshape(6, 10) // 3
    assert find_bounding_slices(instance_map) == find_objects(instance_map)


def test_directory_decides_between_ids_and_parts(tmp_path, caplog):
    ambiguous = draw_ellipses((1, 250, 200, 200, 50, 0))
    ambiguous[:, 250:] *= 2
    others = {
        "alone": [],
        "ids": [draw_ellipses((1, 250, 200, 200, 50, angle)) for angle in range(0, 80, 20)],
        "parts": [draw_part_mask(angle) for angle in range(0, 80, 20)],
    }
    for name, masks in others.items():
        (tmp_path / name).mkdir()
        for index, values in enumerate([ambiguous, *masks]):
            Image.fromarray(values).save(tmp_path / name / f"{index}.png")
    assert [read_mask_file(tmp_path / name / "0.png").max() for name in others] == [1, 2, 1]
    [warning] = caplog.messages
    assert warning.startswith(f"{tmp_path / 'alone' / '0.png'}: adjacent values are read as parts")
