"""Evaluates a mask model."""

import math
from dataclasses import replace

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.tracing import trace_mask
from mmfish.inference.ignored_regions import fill_regions, find_ignored_regions
from mmfish.inference.mask_predictor import build_outlined_fish
from mmfish.inference.model import Model
from mmfish.inference.pool import ModelPool
from mmfish.io.masks import read_mask
from mmfish.io.media.frames import read_frame
from mmfish.metrics.masks import MaskScore, evaluate_outlines, summarize_masks
from mmfish.structures import Frame, LabelSet
from mmfish.training.validation.base import EvaluationResult, score_frames
from mmfish.visualization.draw import draw_comparison

MAX_IGNORED_FRACTION = 0.5  # of a prediction's area; COCO's rule for crowds at IoU 0.5


def evaluate_masks(pool: ModelPool[Model], labels: LabelSet, calibrate: bool) -> EvaluationResult:
    """No threshold is calibrated: an outline lies where the foreground probability is 0.5."""
    model = pool.model
    has_masks = any(frame.mask_path or any(frame.fish.outlines) for frame in labels.frames)
    if not has_masks and not calibrate:
        raise MmfishError(f"{labels.source} has no masks or outlines to score against.")

    scored, problems = score_frames(pool, labels, _score_frame)
    metrics = summarize_masks([score for _, score in scored])
    ranked = [(frame, score) for frame, score in scored if not math.isnan(score.overlap[0])]
    ranking = [frame for frame, _ in sorted(ranked, key=lambda pair: pair[1].overlap[0])]

    def draw_frame(frame: Frame) -> np.ndarray:
        pixels, ground_truth = read_frame(frame), build_outlined_fish(trace_mask(read_mask(frame)))
        return draw_comparison(pixels, model.predict_fish(pixels), ground_truth, model.skeleton)

    return EvaluationResult(metrics, model.min_score, ranking, draw_frame, problems, len(scored))


def _score_frame(model: Model, frame: Frame, pixels: np.ndarray) -> MaskScore:
    ground_truth = read_mask(replace(frame, fish=frame.fish[~frame.fish.crowd]))
    outlines = [outline for [outline] in model.predict_fish(pixels).outlines]
    if regions := find_ignored_regions(frame):
        height, width = ground_truth.shape
        ignored = fill_regions(regions, width, height) & ~ground_truth
        masks = (fill_outline([outline], width, height) for outline in outlines)
        outlines = [
            outline
            for outline, mask in zip(outlines, masks, strict=True)
            if (mask & ignored).sum() <= MAX_IGNORED_FRACTION * mask.sum()
        ]
    return evaluate_outlines(outlines, ground_truth)
