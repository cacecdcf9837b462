"""Imports labels that were corrected in another tool, or reviewed in an earlier round."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.annotation.naming import make_stored_name
from mmfish.annotation.state import ReviewState, find_extent_fields
from mmfish.errors import MmfishError
from mmfish.geometry.points import compute_bounds
from mmfish.io.labels import match_skeleton, read_labels
from mmfish.io.labels.decisions import (
    SETTINGS_KEY,
    decode_fish,
    encode_fish,
    extend_label_names,
    list_record_names,
    make_frame_keys,
)
from mmfish.io.labels.export import count_features
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.labels.hashing import hash_images
from mmfish.io.labels.masks import trace_mask_files
from mmfish.io.labels.reading import find_single_source
from mmfish.io.labels.review_names import rename_labels
from mmfish.io.labels.reviewed import drop_unreviewed_frames
from mmfish.structures import HIDDEN, Fish, Frame, LabelSet, Skeleton

_LOSSLESS_FORMATS = ("coco", "labelme")
_FIELD_BY_FEATURE = {
    "boxes": "boxes",
    "rotated boxes": "rotated_boxes",
    "outlines": "outlines",
    "areas": "areas",
    "species": "categories",
    "tracks": "track_ids",
}
_ROUND_TRIP_TOLERANCE_PX = 0.06  # covers the rounding of coordinates in every label format
_MAX_MATCH_DISTANCE = 0.3  # mean box edge offset over the box diagonal; chosen empirically


@dataclass
class ImportSummary:
    changed_count: int
    unchanged_count: int
    added_count: int  # frames that were not in the label set
    problems: Sequence[str]


def import_corrections(state: ReviewState, path: Path) -> ImportSummary:
    """Accept, in one undoable step, each frame of `path` that matches no earlier version."""
    format_name = find_single_source(path).format
    if format_name == "predictions":
        raise MmfishError(
            f"{path} holds predictions, not corrections. Review them with `mmfish review {path}`."
        )
    imported = trace_mask_files(drop_unreviewed_frames(read_labels(path)))
    skeleton = state.displayed_names.skeleton
    if imported.skeleton == Skeleton.create_unnamed(len(skeleton)):
        imported = match_skeleton(imported, skeleton)
    if state.needs_setup:  # as in the set-up, the first species replaces the default one
        default_species = state.label_names.categories
        others = [make_stored_name(name, default_species) for name in imported.categories[1:]]
        renamed_species = dict(zip([*default_species, *others], imported.categories, strict=True))
        imported = replace(imported, categories=tuple(renamed_species))
    elif len(imported.categories) == len(state.label_names.categories) == 1:
        imported = replace(imported, categories=state.displayed_names.categories)
    features = None if format_name in _LOSSLESS_FORMATS else count_features(imported)
    imported = _use_stored_names(imported, state)
    keys = _match_frame_keys(state, imported.frames)
    frame_records = [encode_fish(frame.fish, imported) for frame in imported.frames]
    with state.open_transaction():
        names = extend_label_names(state.label_names, map(list_record_names, frame_records), {})
        history: dict[str, list[bytes]] = defaultdict(list)
        for step in state.log.undo_stack:
            for key, value in step.after.items():
                if value:
                    history[key].append(value)
        changes: dict[str, Any] = {}
        for key, frame, records in zip(keys, imported.frames, frame_records, strict=True):
            if key in state.original_frames or key in state.added_frames:
                frame, new = state.get_frame(key), decode_fish(records, names)
                past_records = [
                    state.read_original_records(key),
                    *(msgspec.json.decode(value)["fish"] for value in history[key]),
                ]
                # A copy exported before an edit on the page must not revert that edit.
                versions = [decode_fish(version, names) for version in past_records]
                if any(_are_equal(_fill_missing(new, old, features), old) for old in versions):
                    continue
                current = decode_fish(state.read_records(key), names)
                records = encode_fish(_fill_missing(new, current, features), names)
            changes[key] = state.make_decision(key, frame, "accepted", records)
        added_count = len(changes.keys() - state.original_frames.keys() - state.added_frames.keys())
        if changes:
            new_names = [n for n in names.skeleton.names if n not in state.all_names.skeleton.names]
            landmarks = [*state.all_names.skeleton.names[len(state.labels.skeleton) :], *new_names]
            settings = state.settings | {"landmarks": landmarks}
            if state.needs_setup:
                settings["extent_fields"] = () if landmarks else find_extent_fields(imported)
                settings["renamed_species"] = renamed_species
            state.log.append_step("corrections", changes | {SETTINGS_KEY: settings})
    unchanged_count = len(keys) - len(changes)
    return ImportSummary(
        len(changes) - added_count, unchanged_count, added_count, imported.problems
    )


def _use_stored_names(imported: LabelSet, state: ReviewState) -> LabelSet:
    """Undo the review's renaming. A copy that was exported before it has the stored names."""
    displayed, stored = state.displayed_names, state.label_names
    inverse = {
        "renamed_landmarks": dict(
            zip(displayed.skeleton.names, stored.skeleton.names, strict=True)
        ),
        "renamed_species": dict(zip(displayed.categories, stored.categories, strict=True)),
    }
    return rename_labels(imported, inverse)


def _match_frame_keys(state: ReviewState, frames: list[Frame]) -> list[str]:
    """Return the review's key for each of `frames`, matched by path or else by pixel hash."""
    known = state.original_frames | state.added_frames
    keys = make_frame_keys(frames, state.directory, known)
    unmatched_rows = [row for row, key in enumerate(keys) if key not in known]
    if unmatched_rows:
        free_keys, keys_by_hash = sorted(known.keys() - set(keys)), defaultdict(list)
        hashes = hash_images([known[key] for key in free_keys])
        for key, pixel_hash in zip(free_keys, hashes, strict=True):
            keys_by_hash[pixel_hash].append(key)
        hashes = hash_images([frames[row] for row in unmatched_rows])
        for row, pixel_hash in zip(unmatched_rows, hashes, strict=True):
            if pixel_hash and (copies := keys_by_hash[pixel_hash]):
                same_stem = [key for key in copies if known[key].path.stem == frames[row].path.stem]
                keys[row] = (same_stem or copies)[0]
                copies.remove(keys[row])
    return keys


def _fill_missing(new: Fish, old: Fish, features: Counter[str] | None) -> Fish:
    """Copy into `new`, from the matching fish of `old`, whatever is not among `features`.

    `features` counts what the imported file holds. None stands for a lossless format.
    """
    if features is None:
        return new
    is_representable = ~old.crowd | bool(features["crowd regions"])
    if not features["boxes"] + features["rotated boxes"] + features["outlines"]:
        is_representable &= old.labeled.any(axis=1)
    new, omitted, old = new[np.arange(len(new))], old[~is_representable], old[is_representable]
    new_rows, old_rows = _match_fish(new, old)
    for feature, field in _FIELD_BY_FEATURE.items():
        if not features[feature]:
            getattr(new, field)[new_rows] = getattr(old, field)[old_rows]
    if not features["keypoints"]:
        new.keypoints[new_rows] = old.keypoints[old_rows]
        new.visibility[new_rows] = old.visibility[old_rows]
    elif not features["hidden flags"]:
        offsets = abs(new.keypoints[new_rows] - old.keypoints[old_rows]).max(axis=-1)
        stays_hidden = (offsets < _ROUND_TRIP_TOLERANCE_PX) & (old.visibility[old_rows] == HIDDEN)
        new.visibility[new_rows] = np.where(stays_hidden, HIDDEN, new.visibility[new_rows])
    return Fish.concatenate([new, omitted])


def _match_fish(new: Fish, old: Fish) -> tuple[np.ndarray, np.ndarray]:
    """Return matching rows of `new` and `old`, by bounding box, which a flip does not change."""
    from scipy.optimize import linear_sum_assignment

    use_keypoints = bool(new.labeled.any() and old.labeled.any())
    new_boxes, old_boxes = (_compute_boxes(fish, use_keypoints) for fish in (new, old))
    diagonals = np.linalg.norm(old_boxes[:, 2:] - old_boxes[:, :2], axis=1) + 1
    distances = abs(new_boxes[:, None] - old_boxes).mean(axis=-1) / diagonals
    new_rows, old_rows = linear_sum_assignment(np.fmin(distances, _MAX_MATCH_DISTANCE))
    is_match = distances[new_rows, old_rows] < _MAX_MATCH_DISTANCE
    return new_rows[is_match], old_rows[is_match]


def _compute_boxes(fish: Fish, use_keypoints: bool) -> np.ndarray:
    keypoint_boxes = compute_bounds(fish.keypoints)
    is_usable = np.isfinite(keypoint_boxes) & use_keypoints
    return np.where(is_usable, keypoint_boxes, compute_upright_boxes(fish))


def _are_equal(new: Fish, old: Fish) -> bool:
    """Compare two sets of fish in any order, within the round-trip tolerance."""
    new_rows, old_rows = _match_fish(new, old)
    if not len(new) == len(old) == len(new_rows):
        return False
    old_values, new_values = _flatten_fish(old[old_rows]), _flatten_fish(new[new_rows])
    return old_values.shape == new_values.shape and np.allclose(
        old_values, new_values, rtol=0, atol=_ROUND_TRIP_TOLERANCE_PX, equal_nan=True
    )


def _flatten_fish(fish: Fish) -> np.ndarray:
    arrays = [
        fish.keypoints,
        fish.visibility,
        compute_upright_boxes(fish),
        fish.categories,
        fish.crowd,
    ]
    arrays += [polygon for outline in fish.outlines for polygon in outline or []]
    return np.concatenate([array.ravel() for array in [*arrays, fish.rotated_boxes[:, :4]]])
