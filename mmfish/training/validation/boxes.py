"""Evaluates a detector of rotated or upright boxes."""

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.boxes import build_target_boxes
from mmfish.inference.boxes import BoxModel
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.inference.pool import ModelPool
from mmfish.inference.species import mark_unknown_species
from mmfish.io.media.frames import read_frame
from mmfish.metrics.boxes import BoxMatches, concatenate_box_matches, match_boxes, summarize_boxes
from mmfish.metrics.keypoints import calibrate_score_threshold
from mmfish.metrics.species import count_confusions, summarize_species
from mmfish.structures import Fish, Frame, LabelSet
from mmfish.training.validation.base import EvaluationResult, score_frames
from mmfish.visualization.draw import draw_comparison


def evaluate_boxes(
    pool: ModelPool[BoxModel], labels: LabelSet, calibrate: bool
) -> EvaluationResult:
    model = pool.model
    box_labels = mark_unknown_species(model.prior.align_labels(labels), model.species)
    is_rotated = model.prior.rotated
    has_boxes = not build_target_boxes(box_labels.concatenate_fish(), is_rotated)[1].all()
    if not has_boxes and not calibrate:
        raise MmfishError(f"{labels.source} has no fish with a box to score against.")

    def score_frame(model: BoxModel, frame: Frame, pixels: np.ndarray) -> tuple[Fish, BoxMatches]:
        predictions = model.predict_fish(pixels, MIN_SCORE)
        return predictions, match_boxes(predictions, frame.fish, is_rotated)

    results, problems = score_frames(pool, box_labels, score_frame)
    scored = [(frame, matches) for frame, (_, matches) in results]
    problems[:0] = box_labels.problems[len(labels.problems) :]
    total = concatenate_box_matches([result for _, result in scored])
    min_score = (
        calibrate_score_threshold(total.matches) if calibrate and has_boxes else model.min_score
    )
    scored.sort(key=lambda pair: pair[1].matches.compute_mean_f1(min_score))
    ranking = [
        frame
        for frame, result in scored
        if len(frame.fish) or (result.matches.scores >= min_score).any()
    ]

    def draw_frame(frame: Frame) -> np.ndarray:
        pixels = read_frame(frame)
        predictions = model.predict_fish(pixels, min_score)
        return draw_comparison(pixels, predictions, frame.fish, model.skeleton, model.species)

    metrics = summarize_boxes(total, min_score)
    if not is_rotated:
        del metrics["angle_error_deg"]
    species, names = None, box_labels.categories
    if len(model.species) > 1:
        confusion = np.zeros((len(names) + 1, len(names) + 1), int)
        for frame, (fish, _) in results:
            kept = fish[fish.scores >= min_score]
            confusion += count_confusions(kept, frame.fish, is_rotated, len(names))
        species = summarize_species(total.matches, confusion, names, min_score)
    return EvaluationResult(metrics, min_score, ranking, draw_frame, problems, len(scored), species)
