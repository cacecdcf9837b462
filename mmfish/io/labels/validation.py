"""Selects the labels to train on and the labels to validate on."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.labels.discovery import find_sources
from mmfish.io.labels.matching import match_sets
from mmfish.io.labels.reading import read_all_splits, read_reviewed_source, read_splits
from mmfish.io.labels.reviewed import drop_unreviewed_frames
from mmfish.io.labels.split import split_labels
from mmfish.io.media.frames import format_frame_name
from mmfish.io.media.thumbnails import compute_thumbnails, find_duplicates
from mmfish.structures import Frame, LabelSet

logger = logging.getLogger(__name__)


def read_validation_labels(path: Path, require_images: bool = True) -> LabelSet:
    """Return the val split at `path`; without one, the test split; without that, all labels."""
    splits = read_all_splits(path, require_images)
    return drop_unreviewed_frames(splits.get("val") or splits.get("test") or splits["train"])


def read_train_and_val(labels: Path, val_labels: Path | None) -> tuple[LabelSet, LabelSet]:
    """Return training labels that share no image with val or test, and validation labels.

    Args:
        labels: A label file or directory. Its test split is never returned.
        val_labels: Validation labels. If None, the val split of `labels` is used, and without one
            an automatic split. Passing `labels` again validates on the training images.
    """
    train, val = read_splits(labels)
    validates_on_train = val is None and val_labels and val_labels.resolve() == labels.resolve()
    train = drop_unreviewed_frames(train)
    if val_labels is not None:
        train, val = match_sets(train, read_validation_labels(val_labels))
    if test_frames := _read_test_frames(labels):
        train = _remove_duplicates(train, test_frames, "test")
        if not train.frames:
            raise MmfishError(f"Every training image of {labels} is also in its test split.")
    if val is None:
        return split_labels(train)
    val = drop_unreviewed_frames(val)
    if validates_on_train:
        logger.warning("%s is both train and val, so its validation scores are too high.", labels)
        return train, val
    distinct = _remove_duplicates(train, val.frames, "val")
    if distinct.frames:
        return distinct, val
    logger.warning("Every training image is also in val, so %s is split automatically.", labels)
    return split_labels(train)


def _remove_duplicates(train: LabelSet, held_out: list[Frame], split: str) -> LabelSet:
    """Return `train` without the frames that duplicate one of the `held_out` frames of `split`."""
    frames = [*train.frames, *held_out]
    queries, references = np.split(np.arange(len(frames)), [len(train.frames)])
    duplicates = find_duplicates(frames, compute_thumbnails(frames)[0], queries, references)
    kept = [frame for index, frame in enumerate(train.frames) if index not in duplicates]
    if duplicates and kept:
        first = min(duplicates)
        logger.warning(
            "%d training images are left out as copies of %s images, for example %s of %s.",
            *(len(duplicates), split, format_frame_name(frames[first])),
            format_frame_name(frames[duplicates[first]]),
        )
    return replace(train, frames=kept)


def _read_test_frames(path: Path) -> list[Frame]:
    source = find_sources(path).get("test")
    try:
        return read_reviewed_source(source).frames if source else []
    except MmfishError as error:  # training does not need the test labels
        logger.warning("The test split cannot be compared with train: %s", error)
        return []
