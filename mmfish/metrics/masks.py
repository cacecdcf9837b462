"""Evaluates predicted outlines against labeled masks, by overlap and by measurement error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmfish.geometry.line_fit import AxisMethod, fit_extent
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.polylines import compute_polygon_area
from mmfish.geometry.tracing import trace_mask

# Above 0.5, an outline can match at most one of several disjoint masks.
MATCH_IOU = 0.5


@dataclass(frozen=True)
class MaskScore:
    """The mask metrics of one image."""

    overlap: tuple[float, float, float]  # foreground IoU, pixel accuracy, recall
    errors: list[np.ndarray]  # per matched fish: relative errors of area, length and width
    false_negative_count: int
    false_positive_count: int


def evaluate_outlines(
    outlines: Sequence[np.ndarray], ground_truth: np.ndarray, method: AxisMethod = "line"
) -> MaskScore:
    """Evaluate the outlines of one image.

    Args:
        outlines: A (P, 2) polygon for each predicted fish.
        ground_truth: (H, W) boolean mask. Its fish are always measured by the line fit.
        method: How the predicted fish are measured.
    """
    size = ground_truth.shape[1], ground_truth.shape[0]
    predicted = fill_outline(outlines, *size)
    recall = (predicted & ground_truth).sum() / ground_truth.sum() if ground_truth.any() else np.nan
    overlap = (
        _compute_iou(predicted, ground_truth),
        float((predicted == ground_truth).mean()),
        float(recall),
    )
    targets, errors = trace_mask(ground_truth), []
    for target in targets:
        low, high = np.floor(target.min(axis=0)), np.ceil(target.max(axis=0))
        for outline in outlines:
            if (outline.min(axis=0) > high).any() or (outline.max(axis=0) < low).any():
                continue
            vertices = np.vstack([target, outline])
            corner, (width, height) = vertices.min(axis=0), np.ptp(vertices, axis=0).astype(int) + 1
            masks = (
                fill_outline([polygon - corner], width, height) for polygon in (target, outline)
            )
            if _compute_iou(*masks) > MATCH_IOU:
                errors.append(
                    np.abs(_measure_outline(outline, method) / _measure_outline(target, "line") - 1)
                )
                break
    return MaskScore(overlap, errors, len(targets) - len(errors), len(outlines) - len(errors))


def summarize_masks(scores: Sequence[MaskScore]) -> dict[str, float]:
    """Return overlaps averaged over images, and percentage errors over matched fish."""
    overlaps = np.ma.masked_invalid([score.overlap for score in scores]).mean(axis=0)
    summary = dict(zip(("IoU", "accuracy", "recall"), overlaps.filled(1).tolist(), strict=True))
    errors = [error for score in scores for error in score.errors]
    if errors:
        names = ("area_error_pct", "length_error_pct", "width_error_pct")
        summary |= zip(names, (100 * np.mean(errors, axis=0)).tolist(), strict=True)
    summary["missed"] = sum(score.false_negative_count for score in scores)
    summary["extra"] = sum(score.false_positive_count for score in scores)
    return summary


def _compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    union = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / union if union else np.nan


def _measure_outline(outline: np.ndarray, method: AxisMethod) -> np.ndarray:
    extent = fit_extent(outline, method)
    return np.array([compute_polygon_area(outline), extent.length, extent.width])
