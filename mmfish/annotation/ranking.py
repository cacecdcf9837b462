"""Orders frames for review by uncertainty and diversity."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mmfish.annotation.body_template import BodyTemplate
from mmfish.checking.findings import Finding
from mmfish.geometry.farthest_points import sample_farthest_points
from mmfish.geometry.points import to_complex
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.structures import LabelSet

# All chosen empirically. Uncertainty is between 0 and 1 before the two terms are added.
_DIVERSE_FRAME_COUNT = 500  # frames selected for diversity too: more than one session reviews
_BASE_PRIORITY = 0.05  # lets diversity order the frames that have no uncertainty
_FINDING_PRIORITY = 1.0  # added for a frame with a finding of `mmfish check`
_MIN_NOVELTY = 0.05  # lets priority order the duplicates of a selected frame
_MAX_SPECIES_FEATURES = 20


def rank_frames(
    labels: LabelSet, findings: Sequence[Finding], template: BodyTemplate | None
) -> list[int]:
    """Return frame indices, greedily ordered by priority times distance to the earlier frames."""
    priorities, features = _compute_frame_features(labels, template)
    rows = {id(frame): row for row, frame in enumerate(labels.frames)}
    priorities[[rows[id(finding.frame)] for finding in findings]] += _FINDING_PRIORITY

    def weight_by_novelty(distances: np.ndarray) -> np.ndarray:
        return priorities * np.minimum(distances + _MIN_NOVELTY, 1)

    features = features / np.sqrt(features.shape[1])  # distances become root mean squares
    order, distances = sample_farthest_points(features, _DIVERSE_FRAME_COUNT, weight_by_novelty)
    remaining = np.argsort(-weight_by_novelty(distances), kind="stable")
    return order + remaining[~np.isin(remaining, order)].tolist()


def _compute_frame_features(
    labels: LabelSet, template: BodyTemplate | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (F,) review priorities and (F, D) features with unit variance."""
    fish, frame_count = labels.concatenate_fish(), len(labels.frames)
    frame_indices = np.repeat(np.arange(frame_count), [len(frame.fish) for frame in labels.frames])
    frame_indices, fish = frame_indices[~fish.crowd], fish[~fish.crowd]
    fish_counts = np.bincount(frame_indices, minlength=frame_count)

    def average_by_frame(values: np.ndarray) -> np.ndarray:
        return np.bincount(frame_indices, np.nan_to_num(values), frame_count) / fish_counts.clip(1)

    uncertainty = np.nan_to_num(1 - fish.scores).clip(0, 1)
    columns = [
        fish_counts,
        np.arange(frame_count),
        *map(average_by_frame, compute_upright_boxes(fish).T),
    ]
    for category in np.unique(fish.categories)[1:_MAX_SPECIES_FEATURES]:
        columns.append(average_by_frame(fish.categories == category))
    if template:
        keypoints = fish.keypoints[:, template.keypoint_indices]
        has_shape = np.isfinite(keypoints[..., 0]).sum(axis=1) >= 3
        shape_distances = np.where(has_shape, template.shape.compute_distances(keypoints), 0)
        uncertainty = np.maximum(uncertainty, shape_distances)
        head, tail = to_complex(keypoints[:, template.end_indices]).T
        heading = np.angle(head - tail)
        columns += [average_by_frame(np.cos(heading)), average_by_frame(np.sin(heading))]
    max_uncertainty = np.zeros(frame_count)
    np.maximum.at(max_uncertainty, frame_indices, uncertainty)
    features = np.column_stack(columns)
    priorities = _BASE_PRIORITY + (max_uncertainty + average_by_frame(uncertainty)) / 2
    return priorities, features / (features.std(axis=0) + 1e-9)
