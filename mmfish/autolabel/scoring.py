"""Scores each pseudo-label against its population: single fish or crowd, direction and quality.

The weights and thresholds in this module were chosen empirically.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mmfish.autolabel.features import BodyFeatures
from mmfish.geometry.outlines import compute_outline_area
from mmfish.shape.asymmetry import compute_asymmetry_features
from mmfish.structures import UNLABELED, Fish, LabelSet

# The maximum log odds that each feature contributes.
_TAPER_WEIGHT, _MOTION_WEIGHT, _APPEARANCE_WEIGHT = 1.5, 3.0, 4.0
_CLEAR_TAPER = 0.3  # as a fraction of the body depth
# How far a single whole fish's IoU with the median body may fall below the median of those IoUs.
_MAX_IOU_DEFICIT, _MAX_IOU_DEFICIT_AT_BORDER, _MAX_IOU_DEFICIT_IF_SUSPECT = 0.18, 0.14, 0.05
_SUSPECT_AREA_RATIO = 1.5  # to the median area
_CONFIDENT_DETECTION_SCORE = 0.75  # outweighs an unusual shape
_MIN_POPULATION = 5  # isolated fish that are needed for a median body


@dataclass
class PseudoLabelScores:
    """One row per fish."""

    crowd: np.ndarray  # (N,) true if it is not a single whole fish
    quality: np.ndarray  # (N,) of the outline, from 0 to 1
    head_log_odds: np.ndarray  # (N,) that point 0 is the head

    @property
    def direction_confidence(self) -> np.ndarray:
        return np.tanh(np.abs(self.head_log_odds) / 2)

    def apply_to(self, labels: LabelSet) -> LabelSet:
        """Order each fish's keypoints head first and set its score. A crowd keeps its outline."""
        fish, is_reversed = labels.concatenate_fish(), (self.head_log_odds < 0)[:, None, None]
        keypoints = np.where(is_reversed, fish.keypoints[:, ::-1], fish.keypoints)
        scores = (self.quality * self.direction_confidence).round(3)
        fish = replace(
            fish,
            keypoints=np.where(self.crowd[:, None, None], np.nan, keypoints),
            visibility=np.where(self.crowd[:, None], UNLABELED, fish.visibility),
            scores=np.where(self.crowd, np.nan, scores),
            crowd=self.crowd,
        )
        bounds = pairwise(np.cumsum([0, *(len(frame.fish) for frame in labels.frames)]))
        frames = [
            replace(frame, fish=fish[start:stop])
            for frame, (start, stop) in zip(labels.frames, bounds, strict=True)
        ]
        return replace(labels, frames=frames)


def score_pseudo_labels(
    fish: Fish, features: BodyFeatures, groups: np.ndarray, can_merge: np.ndarray
) -> PseudoLabelScores:
    """Compare each fish with the others of its group.

    Args:
        fish: N outlined fish.
        features: Their features.
        groups: (N,) the id of each fish's population.
        can_merge: (N,) true where the route gives touching fish one outline.
    """
    scores = PseudoLabelScores(np.zeros(len(fish), bool), *np.zeros((2, len(fish))))
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        for name, values in vars(_score_group(fish[rows], features[rows], can_merge[rows])).items():
            getattr(scores, name)[rows] = values
    return scores


def _score_group(fish: Fish, features: BodyFeatures, can_merge: np.ndarray) -> PseudoLabelScores:
    prior = (
        _TAPER_WEIGHT * np.tanh(features.taper / _CLEAR_TAPER) + _MOTION_WEIGHT * features.motion
    )
    is_isolated = ~fish.crowd & ~features.is_cut & ~features.is_merged
    if np.count_nonzero(is_isolated) < _MIN_POPULATION:
        crowd = fish.crowd | (features.is_merged & can_merge)
        return PseudoLabelScores(crowd, fish.scores * np.where(is_isolated, 1, 0.5), prior)
    log_odds = prior
    for _ in range(3):
        votes = np.where(is_isolated, np.tanh(log_odds / 2), 0)
        log_odds = prior + _APPEARANCE_WEIGHT * _compute_appearance_agreement(features, votes)
    ious = _compute_median_body_ious(features, log_odds < 0, is_isolated)
    areas = np.array([compute_outline_area(outline) for outline in fish.outlines])
    small_area, median_area = np.quantile(areas[is_isolated], [0.1, 0.5])
    is_suspect = features.is_merged | (can_merge & (areas > _SUSPECT_AREA_RATIO * median_area))
    is_outlier = np.median(ious[is_isolated]) - ious > np.select(
        [is_suspect, features.is_cut],
        [_MAX_IOU_DEFICIT_IF_SUSPECT, _MAX_IOU_DEFICIT_AT_BORDER],
        _MAX_IOU_DEFICIT,
    )
    is_confident = (fish.scores > _CONFIDENT_DETECTION_SCORE) & (features.taper > _CLEAR_TAPER)
    is_other_species = is_isolated & ~can_merge & ~features.is_touching & is_confident
    crowd = fish.crowd | (is_outlier & ~is_other_species)
    crowd |= features.is_cut & (areas < 0.75 * small_area)
    penalty = np.where(is_suspect | features.is_cut, 0.6, 1)
    quality = fish.scores * np.interp(ious, [0.5, 0.9], [0.1, 1]) * penalty
    return PseudoLabelScores(crowd, quality, log_odds)


def _compute_appearance_agreement(features: BodyFeatures, votes: np.ndarray) -> np.ndarray:
    """Correlate each fish's head-tail asymmetry with that of the others, weighted by `votes`.

    This propagates the direction from moving fish to resting ones. The result is about -1 to 1.
    """
    masks, crops = features.masks, features.crops
    mask_areas = masks.sum(axis=(1, 2), keepdims=True) + 1e-6
    centered_crops = crops - (crops * masks).sum(axis=(1, 2), keepdims=True) / mask_areas
    agreement = np.zeros(len(votes))
    for grids in (masks, centered_crops * masks):
        asymmetry = compute_asymmetry_features(grids)
        leave_one_out = asymmetry @ (votes @ asymmetry) - votes
        agreement += leave_one_out / (np.abs(votes).sum() + 1)
    return agreement


def _compute_median_body_ious(
    features: BodyFeatures, is_reversed: np.ndarray, is_isolated: np.ndarray
) -> np.ndarray:
    """Return the (N,) IoU of each straightened mask with the median of the isolated fish."""
    masks = np.where(is_reversed[:, None, None], features.masks[:, ::-1], features.masks)
    median_mask = np.median(masks[is_isolated], axis=0)
    intersections = np.minimum(masks, median_mask).sum(axis=(1, 2))
    areas = masks.sum(axis=(1, 2)) / features.coverage.clip(0.01, 1)
    return intersections / (areas + median_mask.sum() - intersections + 1e-6)
