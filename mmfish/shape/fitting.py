"""Robust fitting of a shape model. Up to half of the labels may be outliers."""

from dataclasses import replace

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.points import compute_spans, to_complex, to_xy
from mmfish.shape.model import ShapeModel
from mmfish.shape.pca import PrincipalComponents
from mmfish.shape.transforms import EPSILON, fit_similarity_transforms, reflect_shapes
from mmfish.structures import Skeleton

# The quantile of the inliers' Procrustes distances that bounds a valid shape.
VALID_QUANTILE = 0.995
# The sample size. More fish add time without improving the fit. Chosen empirically.
MAX_FISH = 20_000
# Bounds the time and memory of the (2K, 2K) covariance and its sigma points.
MAX_KEYPOINTS = 300
# Bounds of the outlier threshold. A strongly bent fish has a Procrustes distance of about 0.4 from
# a straight one, and permuted keypoints have more than 0.8.
OUTLIER_THRESHOLD_RANGE = 0.45, 0.8


def fit_shape_model(keypoints: np.ndarray, skeleton: Skeleton) -> ShapeModel:
    """Fit the mean shape and its principal components.

    Args:
        keypoints: (N, K, 2) keypoints, NaN where unlabeled.
        skeleton: A missing head or tail is guessed from the mean shape.
    """
    if len(skeleton) > MAX_KEYPOINTS:
        raise MmfishError(f"The fish have {len(skeleton)} keypoints; the limit is {MAX_KEYPOINTS}.")
    points = to_complex(keypoints[compute_spans(keypoints) > 0])
    if not len(points):
        raise MmfishError("Cannot fit a shape model: no fish has two labelled keypoints.")
    points = _sample_evenly(points, MAX_FISH)
    flip_indices = np.array(skeleton.flip_indices)

    mean, outlier_threshold = _fit_robust_mean(
        points, _find_medoid(points, flip_indices), flip_indices, reflection_count=2
    )
    has_two_reflections = _has_distinct_reflections(points, mean, flip_indices, outlier_threshold)
    if not has_two_reflections:
        mean, outlier_threshold = _fit_robust_mean(points, mean, flip_indices, reflection_count=1)
    skeleton = _infer_head_and_tail(skeleton, mean)
    mean = _normalize_mean(mean, skeleton, has_two_reflections)

    transforms, distances = fit_similarity_transforms(
        points, _stack_reflections(mean, flip_indices)[: 1 + has_two_reflections]
    )
    is_inlier = distances <= outlier_threshold
    shapes = transforms.to_body(points, flip_indices)[is_inlier]
    sizes = np.abs(transforms.axes[is_inlier])
    scaled_shapes = (
        np.where(np.isfinite(shapes), shapes, mean) * (sizes / np.median(sizes))[:, None]
    )
    return ShapeModel(
        skeleton=skeleton,
        mean=mean,
        two_flanks=has_two_reflections,
        deformation=PrincipalComponents.fit(_flatten_shapes(shapes - mean)),
        head_aligned=PrincipalComponents.fit(
            _flatten_shapes(align_by_head(scaled_shapes, skeleton))
        ),
        valid_limit=max(float(np.quantile(distances[is_inlier], VALID_QUANTILE)), 1e-3),
        outlier_limit=outlier_threshold,
    )


def align_by_head(points: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Rigidly move (N, K) complex points so that the head is at the origin and the tail on +y."""
    shifted = points - points[:, skeleton.head, None]
    return shifted * 1j * np.exp(-1j * np.angle(shifted[:, skeleton.tail, None]))


def _flatten_shapes(shapes: np.ndarray) -> np.ndarray:
    return to_xy(shapes).reshape(len(shapes), -1)


def _sample_evenly(points: np.ndarray, count: int) -> np.ndarray:
    return points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)]


def _stack_reflections(mean: np.ndarray, flip_indices: np.ndarray) -> np.ndarray:
    return np.stack([mean, reflect_shapes(mean, flip_indices)])


def _find_medoid(points: np.ndarray, flip_indices: np.ndarray) -> np.ndarray:
    """Return the medoid of the most completely labeled fish: a robust initial mean."""
    counts = np.isfinite(points).sum(axis=1)
    complete_fish = points[counts >= np.median(counts)]
    candidates, references = _sample_evenly(complete_fish, 40), _sample_evenly(complete_fish, 200)
    distances = [
        np.median(fit_similarity_transforms(references, _stack_reflections(fish, flip_indices))[1])
        for fish in candidates
    ]
    return candidates[np.argmin(distances)]


def _fit_robust_mean(
    points: np.ndarray, mean: np.ndarray, flip_indices: np.ndarray, reflection_count: int
) -> tuple[np.ndarray, float]:
    """Return the generalized Procrustes mean of the inliers, and the outlier threshold."""
    for _ in range(5):
        transforms, distances = fit_similarity_transforms(
            points, _stack_reflections(mean, flip_indices)[:reflection_count]
        )
        outlier_threshold = float(
            np.clip(4 * np.quantile(distances, 0.4), *OUTLIER_THRESHOLD_RANGE)
        )
        is_inlier = distances <= max(outlier_threshold, distances.min())
        shapes = transforms.to_body(points, flip_indices)[is_inlier]
        counts = np.isfinite(shapes).sum(axis=0)
        mean = np.where(counts > 0, np.nansum(shapes, axis=0) / counts.clip(1), np.nan)
    # A keypoint that is never labeled goes to the centroid, where it least affects a fit.
    return np.where(np.isfinite(mean), mean, np.nanmean(mean)), outlier_threshold


def _has_distinct_reflections(
    points: np.ndarray, mean: np.ndarray, flip_indices: np.ndarray, outlier_threshold: float
) -> bool:
    """Return whether the shapes form two separate clusters that are reflections of each other.

    A midline that bends both ways also has reflected shapes, but they form one cluster.
    """
    reflections = _stack_reflections(mean, flip_indices)
    reflection_distance = fit_similarity_transforms(reflections[1:], reflections[:1])[1][0]
    direct_distances, reflected_distances = (
        fit_similarity_transforms(points, reflection[None])[1] for reflection in reflections
    )
    # A partly labeled fish may lack the keypoints that determine its reflection.
    counts = np.isfinite(points).sum(axis=1)
    is_informative = (np.minimum(direct_distances, reflected_distances) <= outlier_threshold) & (
        counts >= max(np.quantile(counts, 0.75), 3)
    )
    if reflection_distance < 0.05 or not is_informative.any():
        return False
    margins = np.abs(direct_distances**2 - reflected_distances**2)[is_informative]
    return bool(np.mean(margins < 0.25 * np.median(margins)) < 0.07)


def _infer_head_and_tail(skeleton: Skeleton, mean: np.ndarray) -> Skeleton:
    """Fill in a missing head or tail from the farthest pair; the lower index is the head."""
    distances = np.abs(mean[:, None] - mean)
    paired = [point for pair in skeleton.pairs for point in pair]
    distances[paired] *= 0.5
    distances[:, paired] *= 0.5
    head, tail = skeleton.head, skeleton.tail
    if head is None:
        head = int(
            np.triu(distances).max(axis=1).argmax() if tail is None else distances[tail].argmax()
        )
    if tail is None:
        tail = int(distances[head].argmax())
    if head == tail:
        raise MmfishError(f"The point {skeleton.names[head]!r} cannot be both head and tail.")
    return replace(skeleton, head=head, tail=tail)


def _normalize_mean(mean: np.ndarray, skeleton: Skeleton, has_two_reflections: bool) -> np.ndarray:
    """Center the shape with length 1, head towards +x, and a canonical reflection."""
    mean = mean * np.exp(-1j * np.angle(mean[skeleton.head] - mean[skeleton.tail]))
    center = complex(mean.real.min() + mean.real.max(), mean.imag.min() + mean.imag.max()) / 2
    mean = (mean - center) / (np.ptp(mean.real) + EPSILON)
    is_off_axis = np.abs(mean.imag) >= 0.5 * np.abs(mean.imag).max()
    if has_two_reflections and mean.imag[is_off_axis][0] > 0:
        return reflect_shapes(mean, np.array(skeleton.flip_indices))
    return mean
