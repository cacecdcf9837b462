"""A value of the wrong type anywhere in a label file is reported, and raises no TypeError."""

import copy
from contextlib import suppress

import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels

POLYGON = [[10, 10], [50, 10], [30, 30]]
DOCUMENTS = {
    "coco": {
        "images": [{"id": 1, "file_name": "a.png", "width": 200, "height": 100, "mm_per_px": 1}],
        "annotations": [
            {"image_id": 1, "keypoints": [1, 2, 2], "bbox": [1, 2, 3, 4], "score": 1, "area": 1},
            {"image_id": 1, "rotated_box": [9, 9, 4, 2, 0], "attributes": {"track_id": 1}},
            {"image_id": 1, "segmentation": [[10, 10, 50, 10, 30, 30]]},
            {"image_id": 1, "segmentation": {"counts": [2, 4], "size": [2, 3]}},
        ],
        "categories": [{"id": 1, "keypoints": ["head"], "skeleton": [[1, 1]], "flip_idx": [0]}],
    },
    "labelme": {
        "imagePath": "a.png",
        "imageWidth": 200,
        "imageHeight": 100,
        "shapes": [{"label": "cod", "points": POLYGON, "flags": {}, "mmfish": {"track": 1}}],
    },
    "via": {
        "a": {
            "filename": "a.png",
            "regions": [
                {
                    "shape_attributes": {"name": "point", "cx": 1, "cy": 2},
                    "region_attributes": {"part": "head"},
                },
                {
                    "shape_attributes": {
                        "name": "polygon",
                        "all_points_x": [0, 50, 0],
                        "all_points_y": [0, 10, 30],
                    }
                },
            ],
        }
    },
    "label_studio": [
        {
            "data": {"image": "a.png"},
            "annotations": [
                {
                    "result": [
                        {
                            "from_name": "box",
                            "type": "rectanglelabels",
                            "original_width": 200,
                            "original_height": 100,
                            "value": {"x": 1, "y": 2, "width": 3, "height": 4, "rotation": 5},
                        }
                    ]
                }
            ],
        }
    ],
}


def iter_mutations(node):
    """Yield copies of `node` in which one value is replaced by one of another type."""
    yield from (None, True, -1, "x", [], [[]], {"x": {}})
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            for value in iter_mutations(node[key]):
                mutated = copy.copy(node)
                mutated[key] = value
                yield mutated


@pytest.mark.parametrize("document", DOCUMENTS.values(), ids=DOCUMENTS)
def test_value_of_the_wrong_type_is_reported_or_refused(make_files, document):
    assert read_labels(make_files({"l.json": document, "a.png": None})).problems == []
    for mutated in iter_mutations(document):
        if isinstance(mutated, dict | list):
            with suppress(MmfishError):
                assert read_labels(make_files({"l.json": mutated})).frames
