"""Detects the format of a label file from its content."""

from __future__ import annotations

import re
from pathlib import Path

from mmfish.io.text import read_bytes, read_json

_NUMBER = r"[-+]?[\d.][\d.,]*(?:e[-+]?\d+)?"
# What the start of each format contains, in the order in which the formats are tested.
_SIGNATURES = {
    "tps": re.compile(r"^\s*lm3?\s*=\s*\d", re.I | re.M),
    "cvat": re.compile(r"<annotations[\s>]"),
    "rolabelimg": re.compile(r"<annotation[\s>]"),
    "deeplabcut": re.compile(r"^\W*bodyparts\b|\bbodyparts\W*$", re.I | re.M),
    "via": re.compile(r"^.*region_shape_attributes", re.M),
    "dota": re.compile(rf"^\s*(?:imagesource:|(?:{_NUMBER}[ \t;]+){{8}}[^\W\d])", re.I | re.M),
    "yolo": re.compile(r"^[ \t]*\d[\d.]*(?:[ \t;,][-+\d.e \t;,]{7,})\r?$", re.I | re.M),
}
_TEXT_FORMATS = {
    ".csv": ("deeplabcut", "via"),
    ".tps": ("tps",),
    ".tsv": ("deeplabcut",),
    ".txt": ("tps", "dota", "yolo"),
    ".xml": ("cvat", "rolabelimg"),
}
# Two keys that identify each JSON format. Label Studio also has COCO's keys, so it is first.
_JSON_KEYS = {
    "labelstudio": (b'"from_name"', b'"result"'),
    "coco": (b'"images"', b'"annotations"'),
    "labelme": (b'"shapes"', b'"imagePath"'),
    "via": (b'"regions"', b'"filename"'),
}
TEXT_SUFFIXES = frozenset(_TEXT_FORMATS)
LABEL_SUFFIXES = TEXT_SUFFIXES | {".h5", ".json", ".nwb", ".slp"}
# These limits bound the time that the regular expressions take.
_HEADER_BYTES = 2**16
_MAX_LINE_LENGTH = 2000


def detect_format(file: Path) -> str | None:
    """Return the name of the reader for `file`, or None if it is not a label file."""
    suffix = file.suffix.lower()
    with file.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    if header.startswith(b"\x89HDF"):
        if suffix == ".nwb":
            return "nwb"
        return "deeplabcut" if b"pandas_type" in header else "sleap"
    text = header.decode("utf-8-sig", "replace")
    if suffix == ".json" or text.lstrip().startswith("{"):
        return _detect_json_format(file)
    text = "\n".join(line[:_MAX_LINE_LENGTH] for line in text.splitlines() if line.strip(" \t,;"))
    candidates = _TEXT_FORMATS.get(suffix, _SIGNATURES)
    return next((name for name in candidates if _SIGNATURES[name].search(text)), None)


def is_results_list(file: Path) -> bool:
    """Return whether `file` is a JSON list whose first record has an `image_id`."""
    records = read_json(file) if file.suffix.lower() == ".json" else None
    first = records[0] if isinstance(records, list) and records else None
    return isinstance(first, dict) and "image_id" in first


def _detect_json_format(file: Path) -> str | None:
    content = read_bytes(file)
    for name, keys in _JSON_KEYS.items():
        if all(key in content for key in keys):
            return name
    document = read_json(file)  # raises with the cause if the file is truncated
    if not isinstance(document, dict):
        return None
    is_image_list = {"images", "categories"} <= document.keys() and b'"file_name"' in content
    if "annotations" in document or is_image_list:
        return "coco"
    return "labelme" if "shapes" in document else None
