"""A COCO results list from another model. It has image ids, but no list of images."""

from __future__ import annotations

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmfish.errors import MmfishError
from mmfish.io.files import walk_directory
from mmfish.io.labels import coco
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.format_detection import detect_format
from mmfish.io.labels.locate import index_images_by_stem, normalize_name
from mmfish.io.labels.split_resolver import find_split_word
from mmfish.io.text import read_json
from mmfish.structures import UNKNOWN_SPECIES, VISIBLE

logger = logging.getLogger(__name__)

LOW_SCORE = 0.25  # Ultralytics' default for prediction; evaluation scripts keep far lower scores

_Records = list[dict[str, Any]]


def read_results(file: Path, builder: LabelBuilder) -> None:
    """Add the detections of `file` to `builder`.

    The images are given by each record's `file_name`, else by a COCO file beside `file`, else by
    the images whose stems are the ids.
    """
    entries = read_json(file)
    records = [entry for entry in entries if isinstance(entry, dict) and "image_id" in entry]
    if "heading" in records[0]:  # its ids may count the inputs, so nothing else can resolve them
        raise MmfishError(f"{file} is a result of mmfish, and needs its {file.name}.meta.json.")
    if all("file_name" in record for record in records):
        names = {coco.format_id(record["image_id"]): record["file_name"] for record in records}
        document = _build_document(names, records)
    else:
        document = _find_document(file, records) or _build_document(
            _match_image_stems(file, records), records
        )
    _replace_keypoint_scores(records)
    coco.read_document(document | {"annotations": entries}, file, builder)
    builder.description = f"Model-labelled: the detections of {file.name}."
    scores = [fish.score for image in builder.images for fish in image.fish]
    if low_count := sum(score < LOW_SCORE for score in scores):
        logger.warning(
            "%s: %d of %d detections have a score below %g. They are read as fish too.",
            *(file, low_count, len(scores), LOW_SCORE),
        )


def _list_ids(records: _Records, key: str) -> set[str]:
    return {
        coco.format_id(record[key])
        for record in records
        if isinstance(record, dict) and key in record
    }


def _find_document(file: Path, records: _Records) -> dict[str, Any] | None:
    """Return the COCO document, beside `file` or in `annotations`, that lists all its images."""
    image_ids, documents = _list_ids(records, "image_id"), {}
    for path in sorted([*file.parent.glob("*.json"), *file.parent.glob("annotations/*.json")]):
        with suppress(MmfishError):  # another file that is damaged
            if path != file and detect_format(path) == "coco":
                document = read_json(path)
                images = document.get("images") if isinstance(document, dict) else None
                if isinstance(images, list) and image_ids <= _list_ids(images, "id"):
                    documents[path] = document
    split = find_split_word(file.stem)
    paths = [path for path in documents if split and find_split_word(path.stem) == split]
    if not (paths := paths or list(documents)):
        return None
    document = documents[paths[0]]
    if other := next((p for p in paths if documents[p]["images"] != document["images"]), None):
        raise MmfishError(
            f"The image ids of {file} fit both {paths[0]} and {other}. Put the split in its name, "
            "as in results_val.json, or keep only one of the two beside it."
        )
    categories = document.get("categories")
    listed_ids = _list_ids(categories if isinstance(categories, list) else [], "id")
    used_ids = _list_ids(records, "category_id")
    if len(listed_ids) == len(used_ids) == 1:  # one class, which models number 0 or 1
        for record in records:
            record["category_id"] = min(listed_ids)
    elif listed_ids and (unlisted_ids := used_ids - listed_ids):
        raise MmfishError(
            f"{file} has the category_id {min(unlisted_ids)}, which {paths[0]} does not list. "
            "Number the species as that file does."
        )
    logger.warning("%s: the images and species are taken from %s.", file, paths[0])
    return document


def _match_image_stems(file: Path, records: _Records) -> dict[str, str]:
    """Return the path of each id's image, relative to `file`. The id 42 matches 000042.jpg."""

    def normalize_id(text: str) -> str:
        return text.lstrip("0") if text.isdecimal() else normalize_name(text)

    paths_by_id = defaultdict(list)
    directories = [path for path, _ in walk_directory(file.parent / "images")]
    for directory in (file.parent, *directories):
        for stem, path in index_images_by_stem(directory).items():
            for key in {normalize_id(stem), normalize_name(path.name)}:
                paths_by_id[key].append(path)
    names = {}
    for id_ in sorted(_list_ids(records, "image_id")):
        if len(paths := paths_by_id[normalize_id(id_)]) != 1:
            cause = f"matches both {paths[0]} and {paths[1]}" if paths else "matches no image"
            raise MmfishError(
                f"{file} is a COCO results list, and its image_id {id_} {cause}. Put beside it "
                "the COCO file that lists its images, or the images with their ids as names."
            )
        names[id_] = paths[0].relative_to(file.parent).as_posix()
    return names


def _build_document(names: dict[str, str], records: _Records) -> dict[str, Any]:
    category_ids = sorted(_list_ids(records, "category_id"))
    return {
        "images": [{"id": id_, "file_name": name} for id_, name in names.items()],
        "categories": [
            {"id": id_, "name": f"class {id_}" if len(category_ids) > 1 else UNKNOWN_SPECIES}
            for id_ in category_ids
        ],
    }


def _replace_keypoint_scores(records: _Records) -> None:
    """In a result, the third number of a keypoint is a score or a constant, not a visibility."""
    lists = [record["keypoints"] for record in records if isinstance(record.get("keypoints"), list)]
    if not any(VISIBLE in values[2::3] for values in lists):
        for values in lists:
            values[2::3] = [VISIBLE] * (len(values) // 3)
