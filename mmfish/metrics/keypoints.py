"""COCO keypoint average precision, and calibration of the score threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmfish.metrics.similarity import DEFAULT_OKS_SIGMA, compute_pairwise_oks
from mmfish.shape import ShapeModel
from mmfish.structures import Fish

# COCO's OKS and IoU thresholds.
MATCH_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# COCO's recall levels for interpolated precision.
RECALL_LEVELS = np.linspace(0, 1, 101)
# Per image and species. COCO's limit of 20 is too low for a school of fish.
MAX_DETECTIONS = 80
# Both chosen empirically.
F1_TOLERANCE_LIMITS = 0.002, 0.02
# A lower threshold is calibrated only if it has a better F1. A small validation set may have no
# false positive at all, whereas a long video has many with low scores.
PREFERRED_MIN_SCORE = 0.3


@dataclass(frozen=True)
class Matches:
    """D predictions of one or more images, matched to G labeled fish at T thresholds."""

    scores: np.ndarray  # (D,)
    categories: np.ndarray  # (D,)
    is_true_positive: np.ndarray  # (D, T) true positives
    is_counted: np.ndarray  # (D, T) false if matched to a crowd or to a fish without keypoints
    has_valid_shape: np.ndarray  # (D,) true for a valid fish shape
    target_categories: np.ndarray  # (G,) the category of each labeled fish that is not ignored

    @classmethod
    def concatenate(cls, parts: Sequence[Matches]) -> Matches:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def count_predictions(self, min_score: float) -> tuple[np.ndarray, np.ndarray]:
        """Return (T,) counts of true positives and of predictions with score >= `min_score`."""
        kept = self.scores >= min_score
        return self.is_true_positive[kept].sum(axis=0), self.is_counted[kept].sum(axis=0)

    def compute_mean_f1(self, min_score: float) -> float:
        """Return F1 averaged over the thresholds; 1 if there are no labels or predictions."""
        true_positives, prediction_counts = self.count_predictions(min_score)
        total = prediction_counts + len(self.target_categories)
        return float(np.where(total > 0, 2 * true_positives / total.clip(1), 1).mean())


def match_fish(
    predictions: Fish,
    ground_truth: Fish,
    shape: ShapeModel | None = None,
    sigma: float = DEFAULT_OKS_SIGMA,
    max_detections: int = MAX_DETECTIONS,
) -> Matches:
    """Greedily match the predictions of one image to labeled fish of the same species, by OKS.

    Args:
        shape: If given, also records which predictions have a valid shape.
        sigma: The OKS standard deviation of every keypoint.
        max_detections: The limit per species; raised to the number of labeled fish if lower.
    """
    is_ignored = ground_truth.crowd | ~ground_truth.labeled.any(axis=1)
    predictions = select_top_predictions(predictions, max(max_detections, int((~is_ignored).sum())))
    similarity = compute_pairwise_oks(predictions.keypoints, ground_truth, sigma)
    matches, _ = match_by_similarity(predictions, ground_truth, is_ignored, similarity)
    return (
        replace(matches, has_valid_shape=shape.is_valid(predictions.keypoints))
        if shape
        else matches
    )


def select_top_predictions(predictions: Fish, limit: int) -> Fish:
    """Return at most `limit` predictions per species, in descending order of score."""
    order = np.argsort(-predictions.scores, kind="stable")
    same_species = predictions.categories[order, None] == predictions.categories[order]
    return predictions[order[np.tril(same_species, -1).sum(axis=1) < limit]]


def match_by_similarity(
    predictions: Fish, ground_truth: Fish, is_ignored: np.ndarray, similarity: np.ndarray
) -> tuple[Matches, np.ndarray]:
    """Match greedily by COCO's rules.

    Args:
        predictions: D fish, in descending order of score.
        ground_truth: G fish.
        is_ignored: (G,) true where a match is neither a true nor a false positive.
        similarity: (D, G) OKS or IoU.

    Returns:
        The matches, and the (D,) index in `ground_truth` of each match at threshold 0.5.
    """
    # A fish of unknown species (index < 0) takes the species of the best-scoring prediction on it.
    categories, is_unknown = ground_truth.categories.clip(0), ground_truth.categories < 0
    if is_unknown.any() and len(predictions):
        scores = np.where(
            similarity[:, is_unknown] >= MATCH_THRESHOLDS[0], predictions.scores[:, None], -1
        )
        categories[is_unknown] = predictions.categories[scores.argmax(axis=0)]
    similarity = np.where(predictions.categories[:, None] == categories, similarity, -1)
    is_true_positive = np.zeros((len(predictions), len(MATCH_THRESHOLDS)), bool)
    is_counted, target_indices = ~is_true_positive, np.zeros(len(predictions), int)
    is_unmatched = np.ones((len(MATCH_THRESHOLDS), len(ground_truth)), bool)
    threshold_indices = np.arange(len(MATCH_THRESHOLDS))
    for index in np.flatnonzero((similarity >= MATCH_THRESHOLDS[0]).any(axis=1)):
        is_candidate = is_unmatched & (similarity[index] >= MATCH_THRESHOLDS[:, None])
        priorities = np.where(is_candidate, similarity[index] - is_ignored, -2)
        # As in COCO, a tie goes to the highest index.
        best = len(ground_truth) - 1 - priorities[:, ::-1].argmax(axis=1)
        is_matched = is_candidate[threshold_indices, best]
        is_true_positive[index], is_counted[index] = (
            is_matched & ~is_ignored[best],
            ~(is_matched & is_ignored[best]),
        )
        is_unmatched[threshold_indices, best] &= ~is_matched | ground_truth.crowd[best]
        target_indices[index] = best[0]
    is_valid, target_categories = np.ones(len(predictions), bool), categories[~is_ignored]
    return Matches(
        predictions.scores,
        predictions.categories,
        is_true_positive,
        is_counted,
        is_valid,
        target_categories,
    ), target_indices


def compute_average_precision(matches: Matches, category: int) -> np.ndarray:
    """Return the (T,) AP of one species, interpolated at `RECALL_LEVELS`."""
    indices = np.flatnonzero(matches.categories == category)
    indices = indices[np.argsort(-matches.scores[indices], kind="stable")]
    true_positives, prediction_counts = (
        matches.is_true_positive[indices].cumsum(axis=0),
        matches.is_counted[indices].cumsum(axis=0),
    )
    recalls = true_positives / (matches.target_categories == category).sum()
    envelope = np.maximum.accumulate((true_positives / prediction_counts.clip(1))[::-1], axis=0)[
        ::-1
    ]
    return np.array(
        [
            np.append(precision, 0)[np.searchsorted(recall, RECALL_LEVELS)].mean()
            for precision, recall in zip(envelope.T, recalls.T, strict=True)
        ]
    )


def summarize_matches(matches: Matches) -> dict[str, float]:
    """Return AP, AP50 and AP75 averaged over species, and the fraction of valid shapes."""
    species_precisions = [
        compute_average_precision(matches, category)
        for category in np.unique(matches.target_categories)
    ]
    precision = (
        np.mean(species_precisions, axis=0)
        if species_precisions
        else np.zeros(len(MATCH_THRESHOLDS))
    )
    return {
        "AP": float(precision.mean()),
        "AP50": float(precision[0]),
        "AP75": float(precision[5]),
        "valid_shapes": float(matches.has_valid_shape.sum() / max(len(matches.has_valid_shape), 1)),
    }


def compute_detection_rates(matches: Matches, min_score: float) -> dict[str, float]:
    """Return precision, recall and F1 at threshold 0.5, for scores >= `min_score`."""
    true_positives, prediction_count = (
        int(counts[0]) for counts in matches.count_predictions(min_score)
    )
    target_count = len(matches.target_categories)
    return {
        "precision": true_positives / max(prediction_count, 1),
        "recall": true_positives / max(target_count, 1),
        "F1": 2 * true_positives / max(prediction_count + target_count, 1),
    }


def calibrate_score_threshold(matches: Matches) -> float:
    """Return the median of the score thresholds whose F1 is about the maximum."""
    thresholds = np.arange(5, 91) / 100
    f1 = np.array([compute_detection_rates(matches, threshold)["F1"] for threshold in thresholds])
    # One fish changes F1 by up to about 1 / count, and must not decide the threshold.
    tolerance = np.clip(1 / max(len(matches.target_categories), 1), *F1_TOLERANCE_LIMITS)
    best = thresholds[f1 >= f1.max() - tolerance]
    best = best[best >= min(PREFERRED_MIN_SCORE, best[-1])]
    return float(best[len(best) // 2])
