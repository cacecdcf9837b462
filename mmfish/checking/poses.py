"""Classifies keypoint errors by the correction that best restores the fit to the shape model."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mmfish.geometry.points import to_complex
from mmfish.shape import ShapeModel
from mmfish.shape.transforms import EPSILON, fit_similarity_transforms, reflect_shapes

PoseError = tuple[int, str, str, float]  # the fish's row, then the kind, detail and score

# All values were chosen empirically, on the injected errors of benchmarks/labels.py.
MIDLINE_TOLERANCE = 0.1  # distance of a midline keypoint from the body axis, in fish lengths
_SUSPECT_FACTOR = 2.5  # times the median distance from the mean shape
_MAX_CORRECTED_RATIO = 0.5  # a correction must at least halve the distance
_MIN_STRAY_LENGTHS = 0.15  # offset of a stray point, in fish lengths
_MIN_STRAY_FACTOR = 6.0  # times the median leave-one-out offset of that keypoint
_MIN_PAIR_CONSISTENCY = 0.65  # fraction of fish on which a flip pair has its mean orientation
_MIN_PAIR_PROJECTION = 0.3  # of a flip pair's vector onto its mean vector
_MAX_SAMPLE_SIZE = 2000  # fish; bounds the time of pairwise comparisons
_NEIGHBOR_FACTOR = 1.3  # neighbor radius, times the median distance
_MIN_NEIGHBOR_POINTS = 6  # with fewer keypoints, a wrong label has neighbors by chance
_MAX_NEIGHBOR_STEPS = 6


def classify_pose_errors(keypoints: np.ndarray, shape: ShapeModel) -> list[PoseError]:
    """Return at most one error for each fish of (N, K, 2) `keypoints`."""
    counts = np.isfinite(keypoints[..., 0]).sum(axis=1)
    distances = np.where(counts >= 3, shape.compute_distances(keypoints), 0)
    inliers = np.flatnonzero((counts >= 3) & (distances <= shape.outlier_limit))
    if not len(inliers):
        return []
    median_distance = float(np.median(distances[inliers]))
    suspects = np.flatnonzero(
        distances > min(max(_SUSPECT_FACTOR * median_distance, 0.05), shape.outlier_limit)
    )
    unexplained = _find_isolated_suspects(
        keypoints, suspects, shape, _NEIGHBOR_FACTOR * median_distance
    )
    # A correction explains a fish if it reduces the distance to this value.
    targets = np.minimum(
        _MAX_CORRECTED_RATIO * distances, max(2 * np.quantile(distances[inliers], 0.95), 0.1)
    )
    sample = keypoints[_subsample_rows(inliers)]
    errors: dict[int, PoseError] = {}
    for error in (
        *_find_head_tail_swaps(keypoints, suspects, targets, distances, shape),
        *_find_left_right_swaps(keypoints, np.flatnonzero(counts >= 3), shape),
        *_find_stray_points(
            keypoints, unexplained[counts[unexplained] >= 4], targets, sample, shape
        ),
    ):
        errors.setdefault(error[0], error)
    for row in unexplained[distances[unexplained] > shape.outlier_limit].tolist():
        detail = f"shape distance {distances[row]:.2f}, where the median is {median_distance:.2f}"
        errors.setdefault(row, (row, "shuffled_points", detail, distances[row]))
    return list(errors.values())


def compute_reversed_order(shape: ShapeModel) -> np.ndarray:
    """Return the (K,) permutation that reverses the midline keypoints and keeps the others."""
    midline = np.flatnonzero(
        (abs(shape.mean.imag) < MIDLINE_TOLERANCE)
        & (shape.flip_indices == np.arange(len(shape.mean)))
    )
    midline = midline[np.argsort(shape.mean.real[midline])]
    order = np.arange(len(shape.mean))
    order[midline] = midline[::-1]
    return order


def _subsample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _MAX_SAMPLE_SIZE + 1]


def _find_isolated_suspects(
    keypoints: np.ndarray, suspects: np.ndarray, shape: ShapeModel, radius: float
) -> np.ndarray:
    """The suspects that no chain of shape neighbors connects to an inlier.

    A foreshortened fish is far from the mean, but intermediate poses connect it. A label error is
    discontinuous, however often it occurs.
    """
    points = to_complex(keypoints)
    is_informative = np.isfinite(points).sum(axis=1) >= _MIN_NEIGHBOR_POINTS
    frontier = np.setdiff1d(np.arange(len(points)), suspects)
    for _ in range(_MAX_NEIGHBOR_STEPS):
        others = points[_subsample_rows(frontier[is_informative[frontier]])]
        if not len(others) or not len(suspects):
            break
        others = np.concatenate(
            [others, reflect_shapes(others, shape.flip_indices)][: len(shape.reflections)]
        )
        chunks = np.array_split(points[suspects], len(suspects) // 200 + 1)
        is_linked = (
            np.concatenate([_count_neighbors(chunk, others, radius) for chunk in chunks]) > 0
        )
        frontier, suspects = suspects[is_linked], suspects[~is_linked]
    return suspects


def _count_neighbors(points: np.ndarray, others: np.ndarray, radius: float) -> np.ndarray:
    """(N,) count of the `others` within `radius` that have all the keypoints of each fish."""
    known, others_known = (np.isfinite(p).astype(np.float32) for p in (points, others))
    fish, shapes = (
        np.nan_to_num(p - np.nanmean(p, axis=1, keepdims=True)).astype(np.complex64)
        for p in (points, others)
    )
    counts = known.sum(axis=1, keepdims=True)
    variances = known @ (abs(shapes) ** 2).T - abs(known @ shapes.T) ** 2 / counts
    variances *= (abs(fish) ** 2).sum(axis=1, keepdims=True)
    is_near = abs(fish @ shapes.conj().T) ** 2 > (1 - radius**2) * variances
    return (is_near & (known @ others_known.T == counts)).sum(axis=1)


def _find_head_tail_swaps(
    keypoints: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    distances: np.ndarray,
    shape: ShapeModel,
) -> Iterator[PoseError]:
    head, tail = shape.skeleton.head or 0, shape.skeleton.tail or 0
    ends = np.arange(len(shape.mean))
    ends[[head, tail]] = tail, head
    corrected = np.minimum(
        *(
            shape.compute_distances(keypoints[rows][:, o])
            for o in (ends, compute_reversed_order(shape))
        )
    )
    names = shape.skeleton.names
    for row in rows[corrected <= targets[rows]].tolist():
        yield row, "head_tail_swapped", f"{names[head]} and {names[tail]}", distances[row]


def _find_left_right_swaps(
    keypoints: np.ndarray, rows: np.ndarray, shape: ShapeModel
) -> Iterator[PoseError]:
    """Compare the orientation of each flip pair: two eyes are too close to affect the distance."""
    if not shape.skeleton.pairs:
        return
    pairs = np.array(shape.skeleton.pairs)
    points = to_complex(keypoints[rows])
    # Each pair is replaced by its midpoint, so that a swap cannot rotate the fit.
    flipped = points[:, shape.flip_indices]
    merged = np.where(np.isfinite(flipped), (points + flipped) / 2, points)
    midpoints = (shape.mean + shape.mean[shape.flip_indices]) / 2
    pose, residuals = fit_similarity_transforms(
        merged, np.stack([midpoints, midpoints.conj()])[: len(shape.reflections)]
    )
    pair_vectors = (points[:, pairs[:, 0]] - points[:, pairs[:, 1]]) / (
        pose.axes[:, None] + EPSILON
    )
    expected = shape.mean[pairs[:, 0]] - shape.mean[pairs[:, 1]]
    projections = (pair_vectors * expected.conj()).real / (abs(expected) ** 2 + EPSILON)
    # In a side view, a pair coincides or swaps with the reflection, and is uninformative.
    known = np.isfinite(projections).sum(axis=0).clip(1)
    is_informative = (
        (projections > _MIN_PAIR_PROJECTION).sum(axis=0) / known >= _MIN_PAIR_CONSISTENCY
    ) & (abs(expected) > 0.02)
    swapped = (
        (projections < -_MIN_PAIR_PROJECTION)
        & is_informative
        & (residuals <= shape.outlier_limit)[:, None]
    )
    names = shape.skeleton.names
    for index in np.flatnonzero(swapped.any(axis=1)):
        detail = ", ".join(f"{names[a]} and {names[b]}" for a, b in pairs[swapped[index]])
        yield int(rows[index]), "left_right_swapped", detail, float(swapped[index].mean())


def _find_stray_points(
    keypoints: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    sample: np.ndarray,
    shape: ShapeModel,
) -> Iterator[PoseError]:
    if not len(rows):
        return
    points = range(len(shape.mean))
    rest, offsets = np.stack(
        [_fit_leave_one_out(keypoints[rows], point, shape) for point in points], axis=-1
    )
    worst_points = rest.argmin(axis=1)
    for point in np.unique(worst_points).tolist():
        inlier_offsets = _fit_leave_one_out(sample, point, shape)[1]
        inlier_offsets = inlier_offsets[np.isfinite(inlier_offsets)]
        limit = max(
            _MIN_STRAY_LENGTHS,
            _MIN_STRAY_FACTOR * np.median(inlier_offsets) if len(inlier_offsets) else 0,
        )
        is_stray = (
            (worst_points == point)
            & (rest[:, point] <= targets[rows])
            & (offsets[:, point] > limit)
        )
        for row, offset in zip(rows[is_stray].tolist(), offsets[is_stray, point], strict=True):
            name = shape.skeleton.names[point]
            detail = f"{name} is {offset:.2f} fish lengths from its expected position"
            yield row, "stray_point", detail, offset


def _fit_leave_one_out(keypoints: np.ndarray, point: int, shape: ShapeModel) -> np.ndarray:
    """(2, N): the shape distance without `point`, and its offset from where the rest put it."""
    others = to_complex(keypoints).copy()
    left_out = others[:, point].copy()
    others[:, point] = np.nan
    pose, distances = fit_similarity_transforms(others, shape.reflections)
    expected = pose.to_image(shape.mean, shape.flip_indices)[:, point]
    return np.stack([distances, abs(left_out - expected) / (abs(pose.axes) + EPSILON)])
