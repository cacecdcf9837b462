"""Per-frame review decisions and their keys.

Keypoints and species are stored by name, so a decision is independent of their order in the
label file. The dictionary keys in this module are part of the review database format.
"""

from __future__ import annotations

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypedDict
from urllib.parse import quote, unquote

import numpy as np

from mmfish.io.files import format_relative_path
from mmfish.io.labels.matching import match_skeleton, reindex_categories
from mmfish.io.labels.review_names import Settings
from mmfish.serialization import encode_json
from mmfish.structures import Fish, Frame, LabelSet

SETTINGS_KEY = ""  # the only key of a review that is not a frame key
_EMPTY_FRAME_HASH = hashlib.sha256(b"[]").hexdigest()[:16]  # see `hash_frame_labels`
FishRecords = list[dict[str, Any]]  # one per fish; the page adds the keys "id" and "drawn"
RecordNames = tuple[tuple[str, ...], tuple[str, ...]]  # keypoints and species
# A draft is an unfinished frame. Only the review page reads it.
Status = Literal["draft", "corrected", "accepted", "discarded"]


class Decision(TypedDict):
    status: Status
    fish: FishRecords  # the whole frame, so the decision survives new predictions on it
    size: tuple[int, int]  # width, height
    file_bytes: int  # size of the image or video file
    original: str | None  # `hash_frame_labels` before the review; None for an added frame


def encode_fish(fish: Fish, labels: LabelSet) -> FishRecords:
    """Convert `fish` to records, with the keypoint and species names of `labels`."""
    keypoints = np.dstack([fish.keypoints.round(4), fish.visibility]).tolist()
    return [
        {
            "points": {
                name: point
                for name, point in zip(labels.skeleton.names, points, strict=True)
                if point[2]
            },
            "box": fish.boxes[row].round(4).tolist(),
            "rotated_box": fish.rotated_boxes[row].round(4).tolist(),
            "outline": [part.round(4).tolist() for part in fish.outlines[row] or []],
            "area": float(fish.areas[row]),
            "score": float(fish.scores[row]),
            "species": labels.categories[fish.categories[row]],
            "track": int(fish.track_ids[row]),
            "crowd": bool(fish.crowd[row]),
        }
        for row, points in enumerate(keypoints)
    ]


def decode_fish(records: FishRecords, labels: LabelSet) -> Fish:
    """Invert `encode_fish`. `labels` must have every species that `records` name."""

    def stack_field(key: str) -> np.ndarray:
        return np.array([record[key] for record in records], float)  # null becomes NaN

    names = labels.skeleton.names
    rows = [[r["points"].get(name, (math.nan, math.nan, 0)) for name in names] for r in records]
    points = np.array(rows, float).reshape(len(records), len(names), 3)
    return Fish.create(
        points[..., :2],
        visibility=points[..., 2],
        boxes=stack_field("box"),
        rotated_boxes=stack_field("rotated_box"),
        outlines=[[np.array(part, float) for part in r["outline"]] or None for r in records],
        areas=stack_field("area"),
        scores=stack_field("score"),
        categories=[labels.categories.index(record["species"]) for record in records],
        track_ids=[record["track"] for record in records],
        crowd=[record["crowd"] for record in records],
    )


def hash_frame_labels(frame: Frame, labels: LabelSet) -> str:
    """Hash the fish and the mask file of `frame`. Review databases store this value."""
    records = encode_json(encode_fish(frame.fish, labels), sort_keys=True)
    mask = frame.mask_path.read_bytes() if frame.mask_path else b""
    return hashlib.sha256(records + mask).hexdigest()[:16]


def is_model_output(labels: LabelSet) -> bool:
    """Return whether any score is below 1. Some annotation tools give every shape a score of 1."""
    return any((frame.fish.scores < 1).any() for frame in labels.frames)


def is_outdated(decision: Decision, frame: Frame, labels: LabelSet, from_model: bool) -> bool:
    """Return whether the labels of `frame` supersede `decision`.

    A later manual edit does, and so do predictions on a replaced image file. New predictions on
    the same file do not. `from_model` is `is_model_output(labels)`.
    """
    if labels.unreviewed and tuple(decision["size"]) != (frame.width, frame.height):
        return True  # another image has replaced an unlabeled one
    is_same_file = not frame.path.exists() or frame.path.stat().st_size == decision["file_bytes"]
    # Models write one file. In a directory, Labelme keeps the scores of manually moved shapes.
    is_prediction = from_model and labels.source.is_file()
    if is_prediction and is_same_file and np.isfinite(frame.fish.scores[~frame.fish.crowd]).all():
        return False
    return decision["original"] not in (None, hash_frame_labels(frame, labels))


def list_record_names(records: FishRecords) -> RecordNames:
    """Return the distinct keypoint names and species names of `records`."""
    landmarks = dict.fromkeys(name for record in records for name in record["points"])
    return tuple(landmarks), tuple(dict.fromkeys(record["species"] for record in records))


def extend_label_names(
    labels: LabelSet, used_names: Iterable[RecordNames], settings: Settings
) -> LabelSet:
    """Append the stored keypoint and species names of `settings` and `used_names` to `labels`."""
    parts = [
        (labels.skeleton.names, labels.categories),
        (settings.get("landmarks", ()), settings.get("species", ())),
        *used_names,
    ]
    names, species = (tuple(dict.fromkeys(chain(*kind))) for kind in zip(*parts, strict=True))
    if names != labels.skeleton.names:
        labels = match_skeleton(labels, replace(labels.skeleton, names=names), by_name=True)
    return labels if species == labels.categories else reindex_categories(labels, species)


def make_frame_keys(
    frames: Iterable[Frame], review_directory: Path, known_keys: Iterable[str] = ()
) -> list[str]:
    """Return the key of each frame: `path[#video_index][?duplicate_index]`.

    The path is relative to `review_directory`. A frame whose image has moved keeps its key from
    `known_keys`, if it is the only frame with the longest common path suffix.
    """
    base = review_directory.resolve()

    @cache
    def get_relative_path(directory: Path) -> str:
        return format_relative_path(directory.resolve(), base)

    keys, use_counts = [], defaultdict[str, int](int)
    for frame in frames:
        path = quote(os.fsencode(f"{get_relative_path(frame.path.parent)}/{frame.path.name}"))
        key = path if frame.video_index is None else f"{path}#{frame.video_index}"
        # COCO may list an image twice.
        keys.append(f"{key}?{use_counts[key]}" if use_counts[key] else key)
        use_counts[key] += 1
    stored_keys = set(known_keys) - {SETTINGS_KEY}
    moved_keys = [key for key in stored_keys - set(keys) if not _key_file_exists(key, base)]
    if not moved_keys:
        return keys
    rows_by_suffix = defaultdict(list)
    for row, key in enumerate(keys):
        for suffix in _list_path_suffixes(key):
            rows_by_suffix[suffix].append(row)
    for key in sorted(moved_keys):
        rows: list[int] = next(filter(None, map(rows_by_suffix.get, _list_path_suffixes(key))), [])
        if len(rows) == 1 and keys[rows[0]] not in stored_keys:
            keys[rows[0]] = key
    return keys


def adds_frame(key: str, decision: Decision, labels: LabelSet, review_directory: Path) -> bool:
    """Return whether a decision whose `key` is not in `labels` adds a frame to them."""
    # Earlier versions read an unlabeled image as a frame without fish, which could be reviewed.
    was_unlabeled = decision["original"] == _EMPTY_FRAME_HASH and any(
        problem.kind == "unlabeled_image" for problem in labels.problems
    )
    is_added = decision["original"] is None or was_unlabeled
    return is_added and _key_file_exists(key, review_directory)


def make_added_frames(
    decisions: dict[str, Decision], labels: LabelSet, review_directory: Path
) -> list[Frame]:
    """Create an empty frame for each of `decisions`, whose images are not in `labels`."""
    first_id = max(frame.id for frame in labels.frames) + 1
    frames = []
    for frame_id, (key, decision) in enumerate(decisions.items(), first_id):
        path, video_index = _parse_frame_key(key, review_directory)
        fish = Fish.create_empty(len(labels.skeleton))
        frames.append(Frame(path, *decision["size"], fish, frame_id, video_index))
    return frames


def _key_file_exists(key: str, review_directory: Path) -> bool:
    return _parse_frame_key(key, review_directory)[0].exists()


def _parse_frame_key(key: str, review_directory: Path) -> tuple[Path, int | None]:
    """Return the absolute path and the video index."""
    quoted_path, _, video_index = key.partition("?")[0].partition("#")
    path = review_directory.resolve() / unquote(quoted_path, errors="surrogateescape")
    return Path(os.path.normpath(path)), int(video_index) if video_index else None


def _list_path_suffixes(key: str) -> list[tuple[str, ...]]:
    """Return the trailing path components of `key`, longest first."""
    parts = PurePosixPath(key).parts
    return [parts[start:] for start in range(len(parts))]
