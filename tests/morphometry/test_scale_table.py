import json

import numpy as np
import pytest

import mmfish
from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels
from mmfish.io.media.images import write_image
from mmfish.morphometry.scale_table import read_image_scales
from mmfish.synthetic import Scene, Swimmer

SCENE = Scene([Swimmer(160, 120, 20, 200)], (320, 240))
LENGTH_PX = SCENE.fish.rotated_boxes[0, 2]


def read_scales(tmp_path, text, names=("a.jpg", "b.jpg")):
    (tmp_path / "scales.csv").write_text(text, encoding="utf-8-sig")
    scales = read_image_scales(tmp_path / "scales.csv", [tmp_path / name for name in names])
    return [scales.get(tmp_path / name) for name in names]


@pytest.mark.parametrize(
    "text",
    [
        "image,mm_per_px\na.jpg,0.5\nb.jpg,0.25\n",
        "Trip 3\n\nFile name;Scale (mm/pixel);Note\nA.JPG;0,5;x\n\nB.JPG;0,25;\n",
        "Photo\tPixels per cm\na\t20\nb\t40\n",
        "photo,px/mm\nC:\\Users\\Kari\\a.jpg,2\nC:\\Users\\Kari\\b.jpg,4\n",
        "name,file,Pixel size (µm)\nKari,a.png,500\nKari,b.png,250\n",
        "image,ruler_px,Ruler length (in)\na.jpg,50.8,1\nb.jpg,203.2,2\n",
        "Label,Distance in pixels,Known distance (cm)\na.jpg,200,10\nb.jpg,400,10\n",
        "image,x1,y1,x2,y2,ruler_mm\na.jpg,0,0,120,160,100\nb.jpg,5,0,5,400,100\n",
    ],
)
def test_table_variants_give_same_scales(tmp_path, text):
    assert read_scales(tmp_path, text) == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1/a.jpg,1\n2/a.jpg,2", [1, 2, 3]),
        ("a.jpg,1", [None, None, 3]),
        ("1/a.jpg,1\n1/a.jpg,2\n2/a.jpg,2\n2/a.jpg,2", [None, 2, 3]),
        ("1/a.jpg,1\n3/a.jpg,2", [1, None, 3]),
        ("1/a.jpg,0\n2/a.jpg,", [None, None, 3]),
    ],
)
def test_ambiguous_or_invalid_row_gives_no_scale(tmp_path, rows, expected):
    text = f"image,mm_per_px\n{rows}\nb.jpg,3\n"
    assert read_scales(tmp_path, text, ("1/a.jpg", "2/a.jpg", "b.jpg")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,scale\na.jpg,2\n", "units of the scale"),
        ("image,length_mm,length_px\na.jpg,2,4\n", "units of the scale"),
        ("image,mm_per_px\nc.jpg,2\n", "none of the images"),
    ],
)
def test_unusable_table_is_rejected(tmp_path, text, message):
    with pytest.raises(MmfishError, match=message):
        read_scales(tmp_path, text)


def test_image_without_row_gets_no_millimeters(tmp_path, run_mmfish):
    for name in "ab":
        write_image(tmp_path / "masks" / f"{name}.png", SCENE.mask(0) * np.uint8(255))
    table = tmp_path / "scales.csv"
    table.write_text("image,px_per_mm\na.jpg,4\n")
    rows = mmfish.measure(tmp_path / "masks", scales=table).to_dataframe()
    assert rows["length_mm"].tolist() == pytest.approx([LENGTH_PX / 4, np.nan], 0.02, nan_ok=True)
    assert rows["flags"].tolist() == ["", "no_scale"]
    options = "--masks", "--scales", table, "--out", table, "--overwrite"
    assert run_mmfish("measure", tmp_path / "masks", *options)[0] != 0
    assert table.read_text() == "image,px_per_mm\na.jpg,4\n"


def write_labelme(directory, lines, has_fish=True):
    write_image(directory / "a.png", SCENE.pixels)
    shapes = [
        {"label": label, "shape_type": "line", "points": [[10, 10], [10 + length_px, 10]]}
        for label, length_px in lines
    ]
    if has_fish:
        shapes.append({"label": "perch", "points": SCENE.fish.outlines[0][0].tolist()})
    (directory / "a.json").write_text(json.dumps({"imagePath": "a.png", "shapes": shapes}))
    return directory


@pytest.mark.parametrize("label", ["ruler 100 mm", "10cm", "Scale_bar: 0,1 m", "10 cm ruler"])
def test_ruler_line_gives_scale_and_is_no_fish(tmp_path, label):
    [row] = mmfish.measure(write_labelme(tmp_path, [(label, 200)])).to_dataframe().itertuples()
    assert (row.species, row.flags) == ("perch", "")
    assert row.length_mm == pytest.approx(LENGTH_PX / 2, rel=0.01)


@pytest.mark.parametrize(
    "lines", [[("ruler", 200)], [("ruler 10", 200)], [("1 cm", 20)], [("9 cm", 200), ("8 cm", 200)]]
)
def test_doubtful_ruler_is_reported_and_gives_no_scale(tmp_path, lines):
    labels = read_labels(write_labelme(tmp_path, lines))
    assert labels.frames[0].mm_per_px is None and len(labels.frames[0].fish) == 1
    assert "gets no scale" in labels.problems[0]


def test_labels_with_only_rulers_are_a_scale_table(tmp_path):
    directory = write_labelme(tmp_path, [("5 cm", 200)], has_fish=False)
    assert read_image_scales(directory, [directory / "a.png"]) == {directory / "a.png": 0.25}
