"""Keeps a model's training images out of its evaluation."""

import logging
from collections.abc import Collection
from dataclasses import replace

from mmfish.errors import MmfishError
from mmfish.io.labels.hashing import hash_images
from mmfish.io.labels.split import split_labels
from mmfish.structures import LabelSet

logger = logging.getLogger(__name__)


def select_held_out(labels: LabelSet, training_hashes: Collection[str] | None) -> LabelSet:
    """Return the frames of `labels` that did not train the model, and log how many did.

    Args:
        labels: The labels to evaluate on.
        training_hashes: Content hashes of the training images, or None if they are unknown.
    """
    if training_hashes is None:
        logger.warning(
            "The model does not record its training images, so any in %s are scored too.",
            labels.source,
        )
        return labels
    pairs = zip(labels.frames, hash_images(labels.frames), strict=True)
    frames = [frame for frame, image_hash in pairs if image_hash not in training_hashes]
    training_count = len(labels.frames) - len(frames)
    if not training_count:
        return labels
    if not frames:
        raise MmfishError(
            f"All {training_count:,} images of {labels.source} trained this model, so they cannot "
            "measure its accuracy. Use other labels. To score them regardless, pass "
            "include_training=True (--include-training) to evaluate."
        )
    # If `train` split this very set, also leave out the gap between the two sides of a clip.
    held_out_ids = {frame.id for frame in frames}
    train_side, val_side = split_labels(labels)
    if held_out_ids.isdisjoint(frame.id for frame in train_side.frames):
        frames = [frame for frame in val_side.frames if frame.id in held_out_ids] or frames
    gap_count = len(labels.frames) - training_count - len(frames)
    logger.warning(
        "Left out %d images of %s that trained the model%s. Scoring the %d held-out images.",
        training_count,
        labels.source,
        f", and {gap_count} frames next to them" if gap_count else "",
        len(frames),
    )
    return replace(labels, frames=frames)
