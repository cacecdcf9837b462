import json

import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.regions import Region, encode_regions, parse_regions, read_regions

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]


def build_labelme(*shapes):
    keys = "label", "shape_type", "points", "description"
    records = [dict(zip(keys, shape, strict=False), group_id=None, flags={}) for shape in shapes]
    return {"version": "5.4.1", "shapes": records, "imageWidth": 640, "imageHeight": 480}


def test_labelme_file_gives_the_regions_of_a_list_file(tmp_path):
    document = build_labelme(
        ("Arena: A1", "rectangle", [[0, 0], [10, 10]], "count=2, width_mm = 15.6"),
        ("ignore", "polygon", SQUARE),
        ("ignore", "polygon", SQUARE),
        ("shoreline", "polygon", SQUARE),
        ("gate", "linestrip", [[0, 0], [0, 5], [1, 9]]),
        ("arena_2", "circle", [[50, 50], [53, 54]]),
    )
    path = tmp_path / "regions.json"
    path.write_text(json.dumps(document), encoding="utf-8-sig")
    regions = read_regions(path, (640, 480))
    assert regions[0] == Region("A1", "arena", list(map(tuple, SQUARE)), 2, 15.6)
    assert [(region.name, region.type) for region in regions[1:]] == [
        *(("ignore 1", "ignore"), ("ignore 2", "ignore"), ("shoreline", "zone")),
        *(("gate", "line"), ("arena_2", "arena")),
    ]
    assert np.hypot(*(np.array(regions[-1].points) - 50).T) == pytest.approx(5, abs=0.001)
    with pytest.raises(MmfishError, match=r"regions\.json.*640x480.*1280x960"):
        read_regions(path, (1280, 960))
    path.write_bytes(encode_regions(regions))
    assert read_regions(path) == regions == parse_regions(regions, "regions")


def test_numbered_names_are_distinct():
    records = [{"name": name, "type": "Arena", "points": SQUARE} for name in ("w", "w 1", "w")]
    assert [region.name for region in parse_regions(records, "")] == ["w 2", "w 1", "w 3"]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"images": []}, "list of regions"),
        (3, "list of regions"),
        ([3], "region 1"),
        ([{"type": "well", "points": SQUARE}], "'well'"),
        ([{"type": "arena", "points": SQUARE, "widht_mm": 3}], "widht_mm"),
        ([{"type": "arena", "points": SQUARE, "count": 0}], "count"),
        ([{"type": "zone", "points": SQUARE, "count": 1}], "need an arena"),
        ([{"type": "zone", "points": [[0, 0], [1, 1], [2, 2]]}], "no area"),
        ([{"type": "zone", "points": [[0, 0], [1, None]]}], "points"),
        ([{"type": "line", "points": [[1, 1], [1, 1]]}], "no length"),
        ([{"type": "line", "points": []}], "no length"),
        ([{"type": "zone", "points": SQUARE}] * 2001, "limit is 2000"),
        (build_labelme(("snout", "point", [[1, 1]])), "'snout' is a point"),
        (build_labelme(("zone 1", "line", [[1, 1], [5, 5]])), "'zone 1' is a line"),
    ],
)
def test_invalid_file_is_named_with_the_cause(tmp_path, document, cause):
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(MmfishError, match=rf"bad\.json.*{cause}"):
        read_regions(tmp_path / "bad.json")
