"""Evaluates a keypoint model."""

import numpy as np

from mmfish.errors import MmfishError
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.inference.keypoints import KeypointModel
from mmfish.inference.pool import ModelPool
from mmfish.inference.species import mark_unknown_species
from mmfish.io.media.frames import read_frame
from mmfish.metrics.keypoints import (
    Matches,
    calibrate_score_threshold,
    compute_detection_rates,
    match_fish,
    summarize_matches,
)
from mmfish.metrics.landmarks import (
    KeypointErrors,
    compute_keypoint_errors,
    summarize_keypoint_errors,
)
from mmfish.structures import Fish, Frame, LabelSet
from mmfish.training.validation.base import EvaluationResult, score_frames
from mmfish.visualization.draw import draw_comparison


def evaluate_keypoints(
    pool: ModelPool[KeypointModel], labels: LabelSet, calibrate: bool
) -> EvaluationResult:
    model = pool.model
    has_keypoints = labels.concatenate_fish().labeled.any()
    if not has_keypoints and not calibrate:
        raise MmfishError(f"{labels.source} has no fish with keypoints to score against.")

    def score_frame(
        model: KeypointModel, frame: Frame, pixels: np.ndarray
    ) -> tuple[Fish, Matches, int]:
        predictions = model.predict_fish(pixels, MIN_SCORE)
        return predictions, match_fish(predictions, frame.fish, model.shape), max(pixels.shape)

    labels = mark_unknown_species(model.prior.align_labels(labels), model.species)
    results, problems = score_frames(pool, labels, score_frame)
    scored = [(frame, matches) for frame, (_, matches, _) in results]
    total = Matches.concatenate([matches for _, matches in scored])
    # On crops, the threshold with the best F1 would only drop the hardest fish.
    calibrate = calibrate and bool(has_keypoints) and not model.takes_crops
    min_score = calibrate_score_threshold(total) if calibrate else model.min_score
    errors = [
        compute_keypoint_errors(
            predictions[predictions.scores >= min_score], frame.fish, model.prior, side
        )
        for frame, (predictions, _, side) in results
    ]
    metrics = summarize_matches(total) | compute_detection_rates(total, min_score)
    metrics |= summarize_keypoint_errors(KeypointErrors.concatenate(errors), model.prior)
    scored.sort(key=lambda pair: pair[1].compute_mean_f1(min_score))
    ranking = [
        frame for frame, matches in scored if len(frame.fish) or (matches.scores >= min_score).any()
    ]

    def draw_frame(frame: Frame) -> np.ndarray:
        pixels = read_frame(frame)
        return draw_comparison(
            pixels, model.predict_fish(pixels, min_score), frame.fish, model.skeleton
        )

    return EvaluationResult(metrics, min_score, ranking, draw_frame, problems, len(scored))
