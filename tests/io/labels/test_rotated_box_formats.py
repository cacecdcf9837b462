import numpy as np
import pytest

from mmfish.io.labels import read_labels

DOTA = "imagesource:camera\ngsd:0.1\n10 20 90.5 20 90.5 40 10 40 cod 0\n"


@pytest.mark.parametrize(
    "text",
    [
        DOTA,
        "\ufeff" + DOTA.replace("\n", "\r\n"),
        "\n" + DOTA.replace("\n", "\n\n"),
        DOTA.replace(".", ","),
    ],
    ids=["clean", "windows", "blank rows", "decimal commas"],
)
def test_dota_corners_become_rotated_box(make_files, text):
    labels = read_labels(make_files({"labelTxt/a.txt": text, "images/a.png": None}).parents[1])
    expected = [[50.25, 30, 80.5, 20, 0]]
    np.testing.assert_allclose(labels.concatenate_fish().rotated_boxes, expected, atol=1e-4)
    assert (labels.categories, labels.problems) == (("cod",), [])


def test_rolabelimg_angles_are_clockwise_radians(make_files):
    box = "<cx>90</cx><cy>50</cy><w>20</w><h>60</h><angle>0.5235988</angle>"
    xml = f"<annotation><object><name>cod</name><robndbox>{box}</robndbox></object></annotation>"
    labels = read_labels(
        make_files({"Annotations/a.xml": xml, "JPEGImages/a.jpg": None}).parents[1]
    )
    np.testing.assert_allclose(
        labels.concatenate_fish().rotated_boxes, [[90, 50, 60, 20, -60]], atol=1e-3
    )
