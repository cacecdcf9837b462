"""Detections from a label file or from the output of `predict`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mmfish.geometry.boxes import derive_rotated_boxes
from mmfish.geometry.conventions import from_upright
from mmfish.geometry.points import compute_spans
from mmfish.inference.model import DEFAULT_MIN_SCORE
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.media.sequences import FrameList
from mmfish.shape import ShapeModel, fit_shape_model
from mmfish.shape.skeleton_inference import HeadSource, match_consecutive_fish, resolve_head
from mmfish.structures import Fish, LabelSet, Problem, Skeleton
from mmfish.tracking.appearance import extract_appearance_features
from mmfish.tracking.frame_detections import LOW_SCORE_FRACTION, FrameDetections
from mmfish.tracking.midlines import BOX_MARGIN, compute_body_boxes, compute_midlines

# A fish seen from the side changes its reflection only by turning around. If it changes in more
# than this fraction of frame steps, the two reflections are the two halves of a tail beat seen from
# above: a 3 Hz beat at 240 frames per second gives 0.025.
MAX_REFLECTION_CHANGE_RATE = 0.02
MAX_MIDLINE_DEPTH = 0.15  # body lengths; a deeper mean shape is not a midline. Chosen empirically.


class LabelDetections:
    """Offers what `Detector` does, for fish that are already labeled."""

    def __init__(self, labels: LabelSet, min_score: float | None = None) -> None:
        frames = [replace(f, fish=_select_fish(f.fish, min_score or 0)) for f in labels.frames]
        labels = replace(labels, frames=frames)
        self.source = FrameList.from_single_clip(labels.source, frames)
        fish = labels.concatenate_fish()
        if min_score is None:  # relative to the median, as another program's scores may all be low
            scores = fish.scores[np.isfinite(fish.scores)]
            median = float(np.median(scores)) if len(scores) else 0
            min_score = min(DEFAULT_MIN_SCORE, LOW_SCORE_FRACTION * median)
        self.min_score = min_score
        self.shape: ShapeModel | None = None
        self.head_source: HeadSource = "guess"
        self.skeleton = labels.skeleton
        if (compute_spans(fish.keypoints) > 0).any():
            self.skeleton, self.head_source = resolve_head(labels)
            self.shape = _fit_straight_shape(fish.keypoints, self.skeleton, self.source)
        self.species, self.category_ids = labels.categories, labels.category_ids
        self._problems = [p for p in labels.problems if p.kind != "missing_image"]

    def iter_detections(self, appearance: bool = True) -> Iterator[FrameDetections | Problem]:
        """Yield the problems, then the frames. Images that exist give appearance features."""
        yield from self._problems
        read_pixels = self.source.open_frame_reader() if appearance and self.shape else None
        for position, frame in enumerate(self.source.frames):
            index = self.source.get_index(position)
            pixels = read_pixels(index) if read_pixels else None
            if pixels is None:
                midlines = np.zeros((len(frame.fish), 0))
            else:
                midlines = compute_midlines(frame.fish, self.shape)
            features = extract_appearance_features(pixels, midlines)
            size = frame.width, frame.height
            yield FrameDetections(
                frame.path, frame.id, index, frame.seconds, size, frame.fish, features
            )


def _select_fish(fish: Fish, min_score: float) -> Fish:
    """Return a copy of the single fish that reach `min_score`, each with a box."""
    fish = fish[~fish.crowd & ~(fish.scores < min_score)]
    has_box, has_no_keypoints = np.isfinite(fish.boxes[:, 0]), ~fish.labeled.any(axis=1)
    fish.boxes = np.where(
        (has_box | has_no_keypoints)[:, None],
        compute_upright_boxes(fish),
        compute_body_boxes(fish, BOX_MARGIN),
    )
    fish.rotated_boxes[has_no_keypoints] = derive_rotated_boxes(fish[has_no_keypoints])
    is_upright = has_no_keypoints & np.isnan(fish.rotated_boxes[:, 0])
    fish.rotated_boxes[is_upright] = from_upright(fish.boxes[is_upright])
    fish.outlines = np.full(len(fish), None)
    return fish[np.isfinite(fish.boxes).all(axis=1)]


def _fit_straight_shape(keypoints: np.ndarray, skeleton: Skeleton, source: FrameList) -> ShapeModel:
    """Symmetrize the mean shape of a top view, which is bent if the fish favor one side."""
    shape = fit_shape_model(keypoints, skeleton)
    if shape.two_flanks:
        sequence = [frame.fish.keypoints for frame in source.frames]
        before, after = match_consecutive_fish([sequence], skeleton)
        change_count = np.count_nonzero(
            shape.fit_transforms(before).mirrored != shape.fit_transforms(after).mirrored
        )
        is_flat = np.ptp(shape.mean.imag) < MAX_MIDLINE_DEPTH
        if not is_flat or change_count <= MAX_REFLECTION_CHANGE_RATE * len(before):
            return shape
    return symmetrize_shape(shape)


def symmetrize_shape(shape: ShapeModel) -> ShapeModel:
    mean = (shape.mean + shape.mean[shape.flip_indices].conj()) / 2
    return replace(shape, mean=mean, two_flanks=False)
