"""Pre- and post-processing of the two-stage detector of upright boxes, without torch.

The first stage proposes boxes on an image pyramid. The second refines each proposal on a crop.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mmfish.geometry.conventions import from_upright
from mmfish.geometry.sampling import ImagePyramid
from mmfish.geometry.upright import apply_soft_nms, compute_box_lengths, compute_merge_scores
from mmfish.inference.backends.graph import Graph
from mmfish.inference.enhancement import enhance_image
from mmfish.inference.tiles import iter_tiles
from mmfish.shape.box_stats import BoxDatasetStats
from mmfish.structures import Fish

# All chosen empirically. Lengths are the long side of a box, in pixels of a pyramid level.
LEVEL_RATIO = 3  # between the scales of consecutive levels
MAX_LEVEL_LENGTH = 72  # a longer fish is left to the next level, if there is one
MAX_LAST_LEVEL_LENGTH = 56  # of all but the largest few labels; leaves room for longer fish
MIN_LEVEL_LENGTH = 16  # a shorter fish is left to the previous level, if there is one
REFINEMENT_BATCH_SIZE = 64  # bounds the memory of the second stage
MAX_MERGE_CANDIDATES = 1000  # bounds the quadratic cost of `compute_merge_scores`


@dataclass(frozen=True)
class UprightBoxSettings:
    """Stored by field name in model.json, and set by a config's `test_cfg`."""

    stride: int = 16  # first-stage inputs are padded to a multiple of it
    crop_size: int = 48  # the side of a second-stage input, in pixels
    crop_context: float = 1.6  # the sides of a crop over those of its proposal
    proposal_score: float = 0.12  # the first-stage score that a proposal needs
    # The `max_iou` and `sigma` of `apply_soft_nms`, for the proposals and for the refined boxes.
    proposal_nms_iou: float = 0.65
    proposal_nms_sigma: float = 0.8
    nms_iou: float = 0.75
    nms_sigma: float = 0.4
    # The second stage's weight in the geometric mean of the scores (below 1), and in the mean of
    # the boxes.
    refined_score_weight: float = 0.4
    refined_box_weight: float = 0.85
    species_exponent: float = 0.5  # the score is multiplied by the species' probability to this
    suppress_merged: bool = False  # whether a box around two detected fish loses score


def count_pyramid_levels(prior: BoxDatasetStats) -> int:
    """Return how many levels it takes to cover the largest fish of the training set."""
    excess = max(prior.largest * prior.scale / MAX_LAST_LEVEL_LENGTH, 1)
    return 1 + math.ceil(math.log(excess, LEVEL_RATIO))


def _suppress_merged_boxes(
    boxes: np.ndarray, kept: np.ndarray, scores: np.ndarray, min_score: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return `kept` and its `scores` after `compute_merge_scores`, in descending score."""
    scores = scores.copy()
    best = slice(MAX_MERGE_CANDIDATES)
    scores[best] *= 1 - compute_merge_scores(boxes[kept[best]], scores[best])
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= min_score)]
    return kept[order], scores[order]


@dataclass(frozen=True)
class UprightBoxPredictor:
    prior: BoxDatasetStats
    settings: UprightBoxSettings
    # (1, H, W, 3) uint8 RGB to (N,) scores and (N, 4) boxes as left, top, right, bottom
    detector: Graph
    # (N, S, S, 3) crops to (N,) scores, (N, 4) boxes and (N, C) species probabilities. The boxes
    # are relative to the proposal, which is (-0.5, -0.5, 0.5, 0.5).
    refiner: Graph

    def __call__(
        self,
        image: np.ndarray,
        min_score: float,
        scale: float | None = None,
        regions: np.ndarray | None = None,
    ) -> Fish:
        """Detect upright boxes.

        Args:
            image: (H, W, 3) uint8 RGB.
            min_score: The score threshold.
            scale: The resize factor of the finest level. By default, that of training.
            regions: (R, 4) boxes to which the search may be limited; see `iter_tiles`.

        Returns:
            Fish in descending score. Their rotated boxes are the upright ones, so the angle is
            0 or -90 degrees. Their headings are NaN.
        """
        settings = self.settings
        pyramid = ImagePyramid(enhance_image(image) if self.prior.clean_up else image)
        # A lower proposal could not reach `min_score` even with a perfect refined score.
        min_useful_score = min_score ** (1 / (1 - settings.refined_score_weight))
        proposal_score = max(settings.proposal_score, min_useful_score)
        parts = self._iter_proposals(pyramid, scale or self.prior.scale, proposal_score, regions)
        scores, boxes = map(np.concatenate, zip(*parts, strict=True))
        kept, _ = apply_soft_nms(
            boxes,
            scores,
            proposal_score,
            settings.proposal_nms_iou,
            settings.proposal_nms_sigma,
        )
        scores, boxes, categories = scores[kept], boxes[kept], np.zeros(len(kept), np.int64)
        for start in range(0, len(kept), REFINEMENT_BATCH_SIZE):
            rows = slice(start, start + REFINEMENT_BATCH_SIZE)
            scores[rows], boxes[rows], categories[rows] = self._refine_proposals(
                pyramid, scores[rows], boxes[rows]
            )
        boxes = boxes.clip(0, 2 * image.shape[1::-1])
        scores[(boxes[:, 2:] <= boxes[:, :2]).any(axis=1)] = 0  # outside the image
        kept, scores = apply_soft_nms(
            boxes, scores, min_score, settings.nms_iou, settings.nms_sigma
        )
        if settings.suppress_merged:
            kept, scores = _suppress_merged_boxes(boxes, kept, scores, min_score)
        return Fish.create(
            np.empty((len(kept), 0, 2)),
            boxes=boxes[kept],
            rotated_boxes=from_upright(boxes[kept]),
            scores=scores,
            categories=categories[kept],
        )

    def _iter_proposals(
        self,
        pyramid: ImagePyramid,
        finest_scale: float,
        min_score: float,
        regions: np.ndarray | None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the (N,) scores and (N, 4) image boxes of each tile of each level."""
        level_count = count_pyramid_levels(self.prior)
        for level in range(level_count):
            scale = finest_scale / LEVEL_RATIO**level
            min_length = MIN_LEVEL_LENGTH if level > 0 else 0
            max_length = MAX_LEVEL_LENGTH if level < level_count - 1 else math.inf
            for tile in iter_tiles(pyramid, scale, self.settings.stride, MAX_LEVEL_LENGTH, regions):
                scores, boxes = self.detector(tile.pixels)
                rows = np.flatnonzero(scores >= min_score)
                kept, offsets = tile.locate_points((boxes[rows, :2] + boxes[rows, 2:]) / 2)
                scores, boxes = scores[rows[kept]], boxes[rows[kept]] + np.tile(offsets, 2)
                lengths = compute_box_lengths(boxes)
                is_kept = (min_length <= lengths) & (lengths <= max_length)
                yield scores[is_kept], boxes[is_kept] / scale

    def _refine_proposals(
        self, pyramid: ImagePyramid, scores: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the final (N,) scores, (N, 4) boxes and (N,) categories."""
        settings = self.settings
        centers, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        steps = sides * settings.crop_context / settings.crop_size
        crop_size = settings.crop_size, settings.crop_size
        crops = [
            pyramid.extract_crop(complex(x, y), step_x, 1j * step_y, crop_size)
            for x, y, step_x, step_y in np.hstack([centers, steps]).tolist()
        ]
        refined_scores, relative_boxes, species = self.refiner(np.stack(crops))
        refined_boxes = np.tile(centers, 2) + relative_boxes * np.tile(sides, 2)
        weight = settings.refined_score_weight
        scores = scores ** (1 - weight) * refined_scores**weight
        return (
            scores * species.max(axis=1) ** settings.species_exponent,
            boxes + settings.refined_box_weight * (refined_boxes - boxes),
            species.argmax(axis=1),
        )
