"""Reads the labels at a path, and keeps their splits apart."""

from __future__ import annotations

import gc
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.discovery import UNLABELED_FORMAT, LabelSource, find_sources
from mmfish.io.labels.formats import PER_IMAGE_FORMATS
from mmfish.io.labels.matching import match_sets, unify_label_sets
from mmfish.io.labels.provenance import read_provenance
from mmfish.io.labels.reviewed import apply_reviews, find_related_reviews, get_review_directory
from mmfish.io.labels.unlabeled import read_unlabeled_frames
from mmfish.structures import LabelSet


def read_labels(
    path: Path | str, require_images: bool = True, include_predictions: bool = False
) -> LabelSet:
    """Read one label set in any format. Skipped records are listed in its `problems`.

    Args:
        path: A label file or a directory. If its splits have separate paths, name one of them.
        require_images: Skip and report the records whose image is missing.
        include_predictions: Also read the predictions that a SLEAP file has beside its labels.
    """
    return read_reviewed_source(find_single_source(path), require_images, include_predictions)


def find_single_source(path: Path | str, allow_unlabeled: bool = False) -> LabelSource:
    """Return the single source at `path`. Splits without separate paths are one source."""
    sources = find_sources(Path(path), allow_unlabeled)
    first, *others = sources.values()
    if not others:
        return first
    locations = dict.fromkeys(map(_get_location, sources.values()))
    if len(locations) > 1 or any(other.format != first.format for other in others):
        choices = " or ".join(map(str, locations))
        raise MmfishError(f"{path} holds {' and '.join(sources)} labels. Name one: {choices}.")
    files = dict.fromkeys(file for source in sources.values() for file in source.files)
    return replace(first, files=list(files), subsets=None)


def read_splits(path: Path | str, require_images: bool = True) -> tuple[LabelSet, LabelSet | None]:
    """Return the training labels, and the val split if there is one. Test is never returned."""
    sources = find_sources(Path(path))
    if "train" not in sources and list(sources) != ["val"]:
        raise MmfishError(f"{path} has {' and '.join(sources)} labels, but no train split.")
    train = read_reviewed_source(
        sources.pop("train" if "train" in sources else "val"), require_images
    )
    if "val" not in sources:
        return train, None
    return match_sets(train, read_reviewed_source(sources["val"], require_images))


def read_all_splits(path: Path | str, require_images: bool = True) -> dict[str, LabelSet]:
    """Return the splits in the order train, val, test, with one skeleton and one species list."""
    sources = find_sources(Path(path))
    splits = [read_reviewed_source(source, require_images) for source in sources.values()]
    return dict(zip(sources, unify_label_sets(splits), strict=True))


def read_reviewed_source(
    source: LabelSource, require_images: bool = True, include_predictions: bool = False
) -> LabelSet:
    """Read `source` with the corrections of its reviews."""
    labels = read_source(source, require_images, include_predictions)
    return apply_reviews(labels, find_related_reviews(source), get_review_directory(source))


def read_source(
    source: LabelSource, require_images: bool = True, include_predictions: bool = False
) -> LabelSet:
    """Read `source` as its files are, without any review."""
    if source.format == UNLABELED_FORMAT:
        return read_unlabeled_frames(source.path)
    builder = LabelBuilder(source.path, require_images, include_predictions)
    reader = import_module(f"{__package__}.{source.format}").read_records
    if source.subsets is not None:
        reader = partial(reader, subsets=source.subsets)
    # A large file creates millions of objects and no cycles: collection would double the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        reader(source.files, builder)
        labels = builder.build_label_set()
    finally:
        if was_collecting:
            gc.enable()
    labels.problems += source.problems
    if source.format != "coco":
        labels.description = labels.description or read_provenance(source.files[-1])
    return labels


def _get_location(source: LabelSource) -> Path:
    """Return the path with which a user can name this source alone."""
    is_one_file = len(source.files) == 1 and source.format not in PER_IMAGE_FORMATS
    return source.files[0] if is_one_file else source.files[-1].parent
