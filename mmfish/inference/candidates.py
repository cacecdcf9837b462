"""Raw outputs of the keypoint graphs, their NMS, and their conversion to `Fish`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmfish.geometry.nms import keypoint_nms
from mmfish.geometry.points import to_complex, to_xy
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.shape.transforms import SimilarityTransform
from mmfish.structures import HIDDEN, VISIBLE, Fish


class Candidates(NamedTuple):
    """The outputs of a keypoint graph for N fish."""

    scores: np.ndarray  # (N,)
    points: np.ndarray  # (N, K) complex
    visibility: np.ndarray  # (N, K) probabilities
    species: np.ndarray  # (N, C) probabilities

    @classmethod
    def create_empty(cls, prior: KeypointDatasetStats) -> Candidates:
        points = np.empty((0, len(prior.skeleton)), complex)
        return cls(np.empty(0), points, points.real, np.empty((0, len(prior.categories))))

    def select_rows(self, rows: Any) -> Candidates:
        return Candidates(*[column[rows] for column in self])

    def filter_and_sort(self, min_score: float) -> Candidates:
        """Return the candidates with score >= `min_score`, in descending score."""
        order = (-self.scores).argsort(kind="stable")
        return self.select_rows(order[: np.count_nonzero(self.scores >= min_score)])


class Proposals(NamedTuple):
    """The input of the refinement stage: a score and a `SimilarityTransform` for each of N fish."""

    scores: np.ndarray  # (N,)
    centers: np.ndarray
    axes: np.ndarray
    mirrored: np.ndarray

    @property
    def pose(self) -> SimilarityTransform:
        return SimilarityTransform(*self[1:])

    def select_rows(self, rows: Any) -> Proposals:
        return Proposals(*[column[rows] for column in self])


def concatenate_columns(parts: Iterable[Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """Concatenate the rows of at least one table. A single table is not copied."""
    first, *others = parts
    if not others:
        return first
    return [np.concatenate(column) for column in zip(first, *others, strict=True)]


def apply_keypoint_nms(
    candidates: Candidates, prior: KeypointDatasetStats, nms_distance: float, vote: bool = False
) -> Candidates:
    """Suppress duplicates by the end points of their axes, which ignore reflection and bending.

    Args:
        candidates: In descending score.
        prior: Provides the shape model.
        nms_distance: The suppression radius in body lengths.
        vote: Replace each kept fish by the mean of its neighbors, weighted by squared score.
    """
    proposals = Proposals(candidates.scores, *prior.shape.linear_fitter(candidates.points))
    rows, neighbors = _find_duplicates(proposals, prior, nms_distance)
    kept = candidates.select_rows(rows)
    if not vote:
        return kept
    return kept._replace(points=_average_neighbors(candidates.points, proposals, rows, neighbors))


def apply_proposal_nms(
    proposals: Proposals, prior: KeypointDatasetStats, nms_distance: float, vote: bool = False
) -> Proposals:
    """Like `apply_keypoint_nms`, for fish that have no keypoints yet."""
    rows, neighbors = _find_duplicates(proposals, prior, nms_distance)
    if not vote:
        return proposals.select_rows(rows)
    centers, axes = _average_neighbors(np.array(proposals[1:3]).T, proposals, rows, neighbors).T
    return Proposals(proposals.scores[rows], centers, axes, proposals.mirrored[rows])


def _find_duplicates(
    proposals: Proposals, prior: KeypointDatasetStats, nms_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M,) indices of the kept fish, and an (M, N) mask of their neighbors."""
    ends = proposals.centers[:, None] + proposals.axes[:, None] * (0.5, -0.5)
    radii = nms_distance * prior.body_length_ratio * np.abs(proposals.axes)
    rows, neighbors = keypoint_nms(ends, radii, alternatives=ends[:, ::-1])
    return np.array(rows, int), neighbors


def _average_neighbors(
    values: np.ndarray, proposals: Proposals, rows: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Return the (M, C) weighted means of (N, C) `values` over neighbors of equal reflection."""
    if not len(rows):
        return values[rows]
    # Sparse sums, since a matrix product would start BLAS threads.
    groups, voters = (neighbors & (proposals.mirrored[rows, None] == proposals.mirrored)).nonzero()
    weights = np.square(proposals.scores[voters, None], dtype=float)
    starts = groups.searchsorted(np.arange(len(rows)))
    return np.add.reduceat(weights * values[voters], starts) / np.add.reduceat(weights, starts)


def convert_to_fish(
    candidates: Candidates,
    prior: KeypointDatasetStats,
    label_offset: tuple[float, float],
    image: np.ndarray,
) -> Fish:
    """Derive headings, boxes and visibility flags from the keypoints.

    Args:
        candidates: In image pixels.
        prior: Provides the skeleton and the box margins.
        label_offset: The learned (x, y) offset of the training labels, added to every point.
        image: (H, W, 3). Points outside it are marked as hidden.
    """
    points, skeleton = candidates.points + complex(*label_offset), prior.skeleton
    height, width = image.shape[:2]
    is_inside = (np.abs(points.real - width / 2) <= width / 2) & (
        np.abs(points.imag - height / 2) <= height / 2
    )
    angles = np.angle(points[:, skeleton.head] - points[:, skeleton.tail])
    rotations = np.exp(1j * angles)
    aligned = to_xy(points / rotations[:, None])
    low, high = aligned.min(axis=1), aligned.max(axis=1)
    rear_margin, front_margin, side_margin = prior.box_margins
    lengths = (high - low)[:, :1]
    low = low - lengths * (rear_margin, side_margin)
    high = high + lengths * (front_margin, side_margin)
    centers = to_xy(to_complex((low + high) / 2) * rotations)
    headings, keypoints = np.degrees(angles) % 360, to_xy(points)
    return Fish.create(
        keypoints,
        visibility=np.where(is_inside & (candidates.visibility > 0.5), VISIBLE, HIDDEN),
        boxes=np.concatenate([keypoints.min(axis=1), keypoints.max(axis=1)], axis=1),
        rotated_boxes=np.concatenate([centers, high - low, headings[:, None]], axis=1),
        headings=headings,
        scores=candidates.scores,
        categories=candidates.species.argmax(axis=1),
    )
