"""roLabelImg: Pascal VOC files, one for each image, with rotated boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.extents import compute_rectangle_corners
from mmfish.io.labels.locate import SameStemImageFinder
from mmfish.io.labels.records import FishRecord, ImageRecord, parse_box_corners, parse_image_size
from mmfish.io.tables import parse_number
from mmfish.io.text import read_xml


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Read one XML file for each image."""
    image_finder = SameStemImageFinder()
    for file in files:
        with builder.skip_invalid_record(file):
            root = read_xml(file)
            name = (
                image_finder.find_image(file)
                or root.findtext("path")
                or root.findtext("filename", "")
            )
            size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
            image = ImageRecord(file, name, size=size)
            for number, element in enumerate(root.iterfind("object"), 1):
                with builder.skip_invalid_record(f"{file}, object {number}", image):
                    image.fish.append(_parse_object(element))
            builder.images.append(image)
    builder.report_images_without_file(files, builder.images)


def _parse_object(element: Element) -> FishRecord:
    def parse_numbers(parent: str, *tags: str) -> list[float]:
        return [parse_number(element.findtext(f"{parent}/{tag}", "")) for tag in tags]

    fish = FishRecord(element.findtext("name", "").strip() or "fish")
    if element.find("robndbox") is None:
        fish.box = parse_box_corners(*parse_numbers("bndbox", "xmin", "ymin", "xmax", "ymax"))
    else:
        x, y, width, height, radians = parse_numbers("robndbox", "cx", "cy", "w", "h", "angle")
        fish.corners = compute_rectangle_corners(x, y, width, height, math.degrees(radians))
    return fish
