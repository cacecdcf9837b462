"""Decides which keypoint is the head for one tracking run."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from mmfish.errors import MmfishError
from mmfish.shape import ShapeModel
from mmfish.shape.skeleton_inference import HeadSource, estimate_motion_direction, find_named_ends
from mmfish.tracking.frame_detections import FrameDetections

logger = logging.getLogger(__name__)

# Frames that are read ahead to see a model's fish move: 10 s at 30 per second, in steps.
MAX_LOOKAHEAD_FRAMES, LOOKAHEAD_STEP = 300, 30


def set_head(shape: ShapeModel | None, name: str) -> ShapeModel:
    """Make the keypoint `name` the head, and the end that is further from it the tail."""
    if shape is None:
        raise MmfishError(f"head (--head) is {name!r}, but the fish have fewer than 2 keypoints.")
    skeleton, head = shape.skeleton, shape.skeleton.get_index(name)
    ends = [end for end in (skeleton.tail, skeleton.head) if end is not None]
    tail = max(ends, key=lambda end: abs(shape.mean[end] - shape.mean[head]))
    return replace(shape, skeleton=replace(skeleton, head=head, tail=tail))


def resolve_model_head(
    shape: ShapeModel, frames: Iterator[FrameDetections]
) -> tuple[ShapeModel, HeadSource, Iterator[FrameDetections]]:
    """Check the head of a model that does not record a source for it: by names, else by motion.

    Returns:
        The shape model with the head, the source of that choice, and all of `frames`.
    """
    skeleton = shape.skeleton
    # Training takes the head from the names if they show it, unless it is given one.
    if find_named_ends(replace(skeleton, head=None, tail=None)) != (None, None):
        return shape, "names", frames
    lookahead: list[FrameDetections] = []
    direction = 0
    while not direction and len(lookahead) < MAX_LOOKAHEAD_FRAMES:
        if not (step := list(islice(frames, LOOKAHEAD_STEP))):
            break
        lookahead += step
        keypoints = [frame.fish.keypoints for frame in lookahead]
        direction = estimate_motion_direction([keypoints], skeleton)
    if direction < 0:
        shape = replace(shape, skeleton=replace(skeleton, head=skeleton.tail, tail=skeleton.head))
    return shape, "motion" if direction else "guess", chain(lookahead, frames)


def log_head_source(shape: ShapeModel, head_source: HeadSource) -> None:
    head, tail = (
        shape.skeleton.names[end or 0] for end in (shape.skeleton.head, shape.skeleton.tail)
    )
    if head_source == "motion":
        logger.info("The head is the keypoint %r, by the direction of motion.", head)
    elif head_source == "guess":
        logger.warning(
            "Neither the keypoint names nor the motion show whether %r or %r is the head, so "
            "heading, bend and tail beat are empty. Pass head=NAME (--head NAME).",
            *(head, tail),
        )
