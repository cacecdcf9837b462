"""The label formats, and the features that each can hold."""

from __future__ import annotations

from dataclasses import dataclass

from mmfish.errors import MmfishError

# Modules of this package with a `read_records`. Of several in one directory, the first is read.
READERS = (
    "coco",
    "labelme",
    "cvat",
    "via",
    "labelstudio",
    "sleap",
    "nwb",
    "deeplabcut",
    "tps",
    "yolo",
    "dota",
    "rolabelimg",
    "masks",
)
PER_IMAGE_FORMATS = ("labelme", "yolo", "dota", "rolabelimg", "masks")  # a label file per image


@dataclass(frozen=True)
class Writer:
    """How to write one format."""

    module: str  # in this package
    features: tuple[str, ...]  # the keys of `export.count_features` that the format keeps
    function: str = "write_files"
    required_feature: str = ""  # without it there is nothing to write
    image_directory: str = "images"  # inside a written directory
    label_file: str = ""  # for a single-file format: its name in a written directory
    reads_video: bool = False  # such a format also needs absolute paths

    @property
    def needs_size(self) -> bool:
        return self.module in ("yolo_writer", "tps", "masks", "labelstudio")


_NAMED_KEYPOINTS = ("keypoints", "point names")
_ALL_FEATURES = (
    *_NAMED_KEYPOINTS,
    *("hidden flags", "edges", "left and right pairs", "boxes", "rotated boxes", "outlines"),
    *("species", "tracks", "crowd regions", "scores", "scales", "areas"),
)
WRITERS = {
    "coco": Writer("coco", _ALL_FEATURES, label_file="annotations.json"),
    "labelme": Writer("labelme", _ALL_FEATURES, image_directory="."),
    "yolo-pose": Writer(
        "yolo_writer",
        (*_NAMED_KEYPOINTS, "hidden flags", "left and right pairs", "boxes", "species"),
        "write_poses",
        required_feature="keypoints",
    ),
    "yolo-obb": Writer("yolo_writer", ("rotated boxes", "species"), "write_rotated_boxes"),
    "yolo-seg": Writer(
        "yolo_writer", ("outlines", "species"), "write_outlines", required_feature="outlines"
    ),
    "yolo-box": Writer("yolo_writer", ("boxes", "species"), "write_boxes"),
    "deeplabcut": Writer(
        "deeplabcut",
        (*_NAMED_KEYPOINTS, "edges", "tracks"),
        required_feature="keypoints",
        image_directory="labeled-data/frames",
    ),
    "sleap": Writer(
        "sleap",
        (*_NAMED_KEYPOINTS, "edges", "left and right pairs", "tracks"),
        required_feature="keypoints",
        label_file="labels.slp",
        reads_video=True,
    ),
    "nwb": Writer(
        "nwb",
        (*_NAMED_KEYPOINTS, "edges"),
        required_feature="keypoints",
        label_file="labels.nwb",
        reads_video=True,
    ),
    "label-studio": Writer(
        "labelstudio", (*_NAMED_KEYPOINTS, "boxes", "species"), label_file="tasks.json"
    ),
    "dota": Writer("dota", ("rotated boxes", "species")),
    "tps": Writer(
        "tps",
        ("keypoints", "outlines", "scales"),
        required_feature="keypoints",
        image_directory=".",
        label_file="landmarks.tps",
    ),
    "masks": Writer("masks", ("outlines",), required_feature="outlines"),
}
_ALIASES = {"dlc": "deeplabcut", "labelstudio": "label-studio", "mask": "masks", "slp": "sleap"}


def normalize_format_name(format: str) -> str:
    """Return "yolo" or the key of WRITERS that `format` stands for."""
    name = _ALIASES.get(format.lower(), format.lower())
    if name != "yolo" and name not in WRITERS:
        raise MmfishError(f"Cannot write {format!r}. The formats: yolo, {', '.join(WRITERS)}.")
    return name
