"""Applies saved reviews to a label set, so that every command reads the corrections."""

from __future__ import annotations

import logging
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import REVIEW_LOG
from mmfish.io.labels.decisions import (
    SETTINGS_KEY,
    Decision,
    adds_frame,
    decode_fish,
    extend_label_names,
    is_model_output,
    is_outdated,
    list_record_names,
    make_added_frames,
    make_frame_keys,
)
from mmfish.io.labels.discovery import (
    REVIEW_SUFFIX,
    UNLABELED_FORMAT,
    LabelSource,
    get_unlabeled_review_directory,
)
from mmfish.io.labels.formats import PER_IMAGE_FORMATS
from mmfish.io.labels.review_names import remove_landmarks, rename_labels
from mmfish.structures import Frame, LabelSet

logger = logging.getLogger(__name__)

# Directory levels searched for the review of an enclosing set. YOLO's labels/train needs three.
_SEARCH_DEPTH = 4


def get_review_directory(source: LabelSource) -> Path:
    """Return the review directory, whether `source` was given as a file, directory or YAML."""
    if source.format == UNLABELED_FORMAT:
        return get_unlabeled_review_directory(source.path)
    files = [f for f in source.files if f.suffix.lower() not in (".yaml", ".yml")] or source.files
    if len(files) == 1 and source.format not in PER_IMAGE_FORMATS:
        return files[0].with_name(files[0].name + REVIEW_SUFFIX)
    directories = {file.parent for file in files}
    if len(directories) > 1:
        directories = {Path(os.path.commonpath([path.absolute() for path in directories]))}
    return directories.pop() / (source.format + REVIEW_SUFFIX)


def find_related_reviews(source: LabelSource) -> list[Path]:
    """Find the reviews of a subset, a superset or a former file name of `source`, oldest first."""
    if source.format == UNLABELED_FORMAT:
        return []
    directories = {path.resolve() for path in {file.parent for file in source.files}}
    ancestors = {parent for path in directories for parent in (path, *path.parents)[:_SEARCH_DEPTH]}
    candidates = {path / (source.format + REVIEW_SUFFIX) for path in ancestors}
    if source.format not in PER_IMAGE_FORMATS:
        file_names = {file.name for file in source.files}
        candidates |= {
            review
            for path in directories
            for review in path.glob(f"*{source.files[0].suffix}{REVIEW_SUFFIX}")
            if review.stem in file_names or not review.with_suffix("").exists()
        }
    candidates.discard(get_review_directory(source).resolve())
    logs = [path / REVIEW_LOG for path in candidates if (path / REVIEW_LOG).is_file()]
    return [log.parent for log in sorted(logs, key=lambda log: log.stat().st_mtime)]


def apply_reviews(
    labels: LabelSet, related: list[Path], primary: Path | None = None, keep_landmarks: bool = False
) -> LabelSet:
    """Apply saved reviews to `labels`.

    Args:
        labels: The labels as their files have them.
        related: Review directories to apply first, in order, if they share a frame with `labels`.
        primary: The review directory of these labels, applied last. It need not exist.
        keep_landmarks: Keep removed landmarks, so that every keypoint keeps its index.

    Returns:
        The labels without discarded frames and with corrected fish. `unreviewed` holds the ids
        of the frames that the review excludes from training. If `labels` are unlabeled images,
        only the reviewed frames are returned.
    """
    reviews = [*related, primary] if primary and (primary / REVIEW_LOG).is_file() else related
    if not reviews:
        return labels
    from mmfish.io.labels.review_log import ReviewLog

    from_model, is_unlabeled = is_model_output(labels), bool(labels.unreviewed)
    unreviewed_ids, trains_on_unreviewed = {frame.id for frame in labels.frames}, True
    for review in reviews:
        with closing(ReviewLog(review)) as log:
            log.replay_new_steps()
        settings = log.get_value(SETTINGS_KEY) or {}
        values = {key: log.get_value(key) for key in log.values if key != SETTINGS_KEY}
        decisions = {key: value for key, value in values.items() if value["status"] != "draft"}
        keys = make_frame_keys(labels.frames, review, decisions)
        if review != primary and decisions.keys().isdisjoint(keys):
            continue
        used_names = dict.fromkeys(list_record_names(d["fish"]) for d in decisions.values())
        labels = extend_label_names(labels, used_names, settings)
        if decisions:
            labels, reviewed_ids = _apply_decisions(labels, keys, decisions, review, from_model)
            unreviewed_ids -= reviewed_ids
            trains_on_unreviewed = settings.get("train_on_unseen", not from_model)
        labels = rename_labels(
            labels if keep_landmarks else remove_landmarks(labels, settings), settings
        )
    if not labels.frames:
        raise MmfishError(f"Every frame of {labels.source} is discarded in its review.")
    if is_unlabeled:
        return drop_unreviewed_frames(replace(labels, unreviewed=frozenset(unreviewed_ids)))
    return labels if trains_on_unreviewed else replace(labels, unreviewed=frozenset(unreviewed_ids))


def drop_unreviewed_frames(labels: LabelSet) -> LabelSet:
    """Drop the frames that a review excludes from training and validation."""
    if not labels.unreviewed:
        return labels
    frames = [frame for frame in labels.frames if frame.id not in labels.unreviewed]
    remedy = f"Run `mmfish review {labels.source}` to review them"
    if not frames:
        raise MmfishError(f"No frame of {labels.source} is accepted yet. {remedy}.")
    logger.warning(f"review: {len(labels.unreviewed):,} unreviewed frames are left out. {remedy}.")
    return replace(labels, frames=frames, unreviewed=frozenset())


def apply_decision(frame: Frame, decision: Decision, labels: LabelSet) -> Frame:
    """Replace the fish of `frame` with those of `decision`. Reviewed fish have no score."""
    fish = decode_fish(decision["fish"], labels)
    return replace(frame, fish=replace(fish, scores=np.full(len(fish), np.nan)), mask_path=None)


def _apply_decisions(
    labels: LabelSet,
    keys: list[str],
    decisions: dict[str, Decision],
    review: Path,
    from_model: bool,
) -> tuple[LabelSet, set[int]]:
    """Return the updated labels and the ids of the reviewed frames."""
    unmatched = {key: decisions[key] for key in sorted(decisions.keys() - set(keys))}
    added = {
        key: decision
        for key, decision in unmatched.items()
        if adds_frame(key, decision, labels, review)
    }
    frames, reviewed_ids, outdated_count = [], set(), 0
    all_frames = labels.frames + make_added_frames(added, labels, review)
    for key, frame in zip([*keys, *added], all_frames, strict=True):
        decision = decisions.get(key)
        if decision is None or is_outdated(decision, frame, labels, from_model):
            frames.append(frame)
            outdated_count += decision is not None
            continue
        reviewed_ids.add(frame.id)
        if decision["status"] != "discarded":
            frames.append(apply_decision(frame, decision, labels))
    discarded_count = len(all_frames) - len(frames)
    counts = {
        "frames accepted or corrected": len(reviewed_ids) - discarded_count,
        "discarded": discarded_count,
        "relabelled after the review, and read from the label file": outdated_count,
        "for images that are not in these labels": len(unmatched) - len(added),
    }
    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    logger.warning(f"review: {review}: {summary}.")
    # An image without a label file is labeled once the review adds it.
    added_paths = {frame.path for frame in all_frames[len(keys) :]}
    problems = [p for p in labels.problems if not (p.path and p.path.resolve() in added_paths)]
    return replace(labels, frames=frames, problems=problems), reviewed_ids
