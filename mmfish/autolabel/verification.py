"""Verifies head directions with a keypoint model that is trained on the confident pseudo-labels.

The constants in this module were chosen empirically.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmfish.autolabel.scoring import PseudoLabelScores
from mmfish.autolabel.workspace import Workspace
from mmfish.errors import MmfishError
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.inference.model import Model
from mmfish.structures import Fish, LabelSet

logger = logging.getLogger(__name__)

# Maps a training label file, a validation label file and an output directory to a model.
Trainer = Callable[[Path, Path, Path], Model]

_MIN_CONFIDENCE = 0.9  # in its direction, for a fish to be trained on
_MIN_CONFIDENT_COUNT = 20  # fish that training needs
_MIN_UNCERTAIN_FRACTION = 0.03  # of the confident count; with fewer, training is skipped by default
_VALIDATION_FRAME_COUNT = 4
_MAX_VOTE_LOG_ODDS = 4.0
_MATCH_RADIUS = 0.2  # body lengths: the mean keypoint distance at which a prediction matches
_UNDETECTED_QUALITY_FACTOR = 0.7  # for a fish that the model does not find


def needs_verification(scores: PseudoLabelScores) -> bool:
    """Return whether enough directions are uncertain to justify training a model."""
    is_confident = _is_confident(scores)
    return bool(
        (~is_confident & ~scores.crowd).sum() > _MIN_UNCERTAIN_FRACTION * is_confident.sum()
    )


def verify_directions(
    labels: LabelSet, scores: PseudoLabelScores, workspace: Workspace, train_model: Trainer
) -> PseudoLabelScores | None:
    """Return `scores` updated with a trained model's votes, or None if none can be trained."""
    is_confident = _is_confident(scores)
    uncertain_count = np.count_nonzero(~is_confident & ~scores.crowd)
    try:
        if is_confident.sum() < _MIN_CONFIDENT_COUNT:
            raise MmfishError(f"Checking them needs {_MIN_CONFIDENT_COUNT} confident fish.")
        training_set = replace(scores, crowd=~is_confident).apply_to(labels)
        frames = sorted(training_set.frames, key=lambda frame: -frame.fish.labeled.sum())
        validation_set = replace(training_set, frames=frames[:_VALIDATION_FRAME_COUNT])
        logger.info("%d fish have an uncertain direction; checking with a model", uncertain_count)
        directory = workspace.work_directory
        workspace.write_labels(directory / "sure.json", training_set, {})
        workspace.write_labels(directory / "few.json", validation_set, {})
        model = train_model(directory / "sure.json", directory / "few.json", directory / "model")
    except MmfishError as error:
        logger.info(
            "%d fish have an uncertain direction and a low score. %s", uncertain_count, error
        )
        return None
    votes = [
        compute_direction_votes(frame.fish, model.predict(frame.path, MIN_SCORE))
        for frame in labels.frames
    ]
    updated = apply_direction_votes(scores, np.concatenate(votes))
    is_reversed = (updated.head_log_odds * scores.head_log_odds < 0) & ~scores.crowd
    logger.info("the model reversed %d fish", is_reversed.sum())
    return updated


def compute_direction_votes(labeled: Fish, predicted: Fish) -> np.ndarray:
    """Return (N,): the best matching prediction's score, minus that for the reversed keypoints."""
    keypoints = labeled.keypoints
    radii = _MATCH_RADIUS * np.linalg.norm(np.diff(keypoints, axis=1), axis=2).sum(axis=1)
    match_scores = []
    for points in (keypoints, keypoints[:, ::-1]):
        distances = np.linalg.norm(points[:, None] - predicted.keypoints, axis=-1).mean(axis=-1)
        is_match = distances < radii[:, None]
        match_scores.append(np.max(np.where(is_match, predicted.scores, 0), axis=1, initial=0))
    return match_scores[0] - match_scores[1]


def apply_direction_votes(scores: PseudoLabelScores, votes: np.ndarray) -> PseudoLabelScores:
    """Add (N,) votes, weighted by the log odds that they agree with the confident labels."""
    signed_votes = (votes * np.sign(scores.head_log_odds))[_is_confident(scores)]
    agreeing = signed_votes[signed_votes > 0]
    odds = (len(agreeing) + 1) / (len(signed_votes) - len(agreeing) + 1)
    weight = np.clip(np.log(odds), 0, _MAX_VOTE_LOG_ODDS)
    if not weight:
        return scores
    return replace(
        scores,
        head_log_odds=scores.head_log_odds + weight * np.clip(votes / np.median(agreeing), -1, 1),
        quality=scores.quality * np.where(votes == 0, _UNDETECTED_QUALITY_FACTOR, 1),
    )


def _is_confident(scores: PseudoLabelScores) -> np.ndarray:
    return ~scores.crowd & (scores.direction_confidence >= _MIN_CONFIDENCE)
