"""The shape model: a mean shape, its modes of variation, and outlier thresholds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mmfish.geometry.points import to_complex, to_xy
from mmfish.shape.pca import PrincipalComponents
from mmfish.shape.transforms import (
    LinearTransformFitter,
    SimilarityTransform,
    fit_similarity_transforms,
    reflect_shapes,
)
from mmfish.structures import Skeleton


@dataclass(frozen=True)
class ShapeModel:
    """A point distribution model. Distances are Procrustes distances, from 0 to 1."""

    skeleton: Skeleton
    mean: np.ndarray  # (K,) complex, in body coordinates: length 1, head towards +x
    two_flanks: bool  # whether the reflection is a distinct shape, as in side view
    deformation: PrincipalComponents  # of the residuals from `mean`, in body coordinates
    head_aligned: (
        PrincipalComponents  # as in the paper: head at the origin, tail on +y, median size 1
    )
    valid_limit: float  # the 99.5th percentile of the training inliers' distances
    outlier_limit: float  # a label with a larger distance is an outlier

    @cached_property
    def flip_indices(self) -> np.ndarray:
        return np.array(self.skeleton.flip_indices)

    @cached_property
    def reflections(self) -> np.ndarray:
        """(1, K) or (2, K) complex: the mean, then its reflection if that is distinct."""
        return np.stack(
            [self.mean, reflect_shapes(self.mean, self.flip_indices)][: 1 + self.two_flanks]
        )

    @cached_property
    def linear_fitter(self) -> LinearTransformFitter:
        """A faster `fit_transforms`, for (N, K) complex points without missing values."""
        return LinearTransformFitter(self.reflections)

    def fit_transforms(self, keypoints: np.ndarray) -> SimilarityTransform:
        """Fit the transform from the mean shape to each fish of (N, K, 2) `keypoints`."""
        return fit_similarity_transforms(to_complex(keypoints), self.reflections)[0]

    def compute_distances(self, keypoints: np.ndarray) -> np.ndarray:
        """Return the (N,) distances of (N, K, 2) `keypoints` to the mean, ignoring NaN."""
        return fit_similarity_transforms(to_complex(keypoints), self.reflections)[1]

    def is_valid(self, keypoints: np.ndarray) -> np.ndarray:
        """Return an (N,) mask of the fish within `valid_limit`."""
        return self.compute_distances(keypoints) <= self.valid_limit

    def is_outlier(self, keypoints: np.ndarray) -> np.ndarray:
        """Return an (N,) mask of the fish beyond `outlier_limit`, or with too few keypoints."""
        return self.compute_distances(keypoints) > self.outlier_limit

    def impute_keypoints(self, keypoints: np.ndarray) -> np.ndarray:
        """Return (N, K, 2) `keypoints` with missing ones imputed from the mean shape."""
        expected = to_xy(self.fit_transforms(keypoints).to_image(self.mean, self.flip_indices))
        return np.where(np.isfinite(keypoints), keypoints, expected)

    def to_dict(self) -> dict[str, Any]:
        return {
            "skeleton": self.skeleton.to_dict(),
            "mean": to_xy(self.mean).tolist(),
            "two_flanks": self.two_flanks,
            "deformation": self.deformation.to_dict(),
            "head_aligned": self.head_aligned.to_dict(),
            "valid_limit": self.valid_limit,
            "outlier_limit": self.outlier_limit,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> ShapeModel:
        return cls(
            skeleton=Skeleton.from_dict(stored["skeleton"]),
            mean=to_complex(np.array(stored["mean"])),
            two_flanks=stored["two_flanks"],
            deformation=PrincipalComponents.from_dict(stored["deformation"]),
            head_aligned=PrincipalComponents.from_dict(stored["head_aligned"]),
            valid_limit=stored["valid_limit"],
            outlier_limit=stored["outlier_limit"],
        )
