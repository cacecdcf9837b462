"""Learns, from the clip itself, which differences of appearance tell its fish apart.

Variation within a tracklet is noise. Differences between tracklets that coexist are identity. This
is a linear discriminant analysis that needs no labels. The constants were chosen with
`benchmarks/track_identities.py`.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh

from mmfish.tracking.reidentify.segments import CHUNK_SIZE, SegmentCollector

SAMPLE_NOISE_WEIGHT = 0.2  # of the covariance of single samples, beside that of chunks
SHRINKAGE = 0.1  # of the noise covariance toward a sphere
MAX_DIMENSIONS = 24
HALF_WEIGHT_RATIO = 1.0  # identity over noise variance, at which a direction has half its weight
DRIFT_VARIANCE = 0.5  # between two tracklets of one fish however long they are, in chunk variances
# The log of the squared distance of one fish to itself has a one-sided Student's t distribution.
LOG_DISTANCE_SCALE, DEGREES_OF_FREEDOM = 0.4, 8


def fit_projection(
    collector: SegmentCollector,
    totals: np.ndarray,
    counts: np.ndarray,
    differences: np.ndarray,
) -> np.ndarray:
    """Return a (D, E) projection in which a chunk's noise has a total variance of about 1.

    Args:
        collector: Has the second moments of all descriptors.
        totals: (G, D) sums of the descriptors of groups that are each one fish.
        counts: (G,) their sample counts.
        differences: (P, D) between the mean descriptors of different fish, times a weight with a
            root mean square of 1.
    """
    explained = totals.T @ (totals / np.maximum(counts, 1)[:, None])
    noise = collector.chunk_moment - explained
    noise = (noise + SAMPLE_NOISE_WEIGHT * (collector.sample_moment - explained)) / counts.sum()
    noise += (SHRINKAGE * np.trace(noise) / len(noise) + 1e-6) * np.eye(len(noise))
    ratios, directions = eigh(differences.T @ differences / (2 * len(differences)), noise)
    ratios = np.maximum(ratios[-MAX_DIMENSIONS:], 1e-9)
    weights = ratios / (ratios + HALF_WEIGHT_RATIO)
    return directions[:, -MAX_DIMENSIONS:] * np.sqrt(weights / weights.sum())


def compute_log_distances(
    first: np.ndarray, first_counts: np.ndarray, second: np.ndarray, second_counts: np.ndarray
) -> np.ndarray:
    """Return the log of the squared distances of projected means over those that noise explains.

    Args:
        first: (..., E) means of `first_counts` (...) samples; broadcast against `second`.
    """
    variances = DRIFT_VARIANCE + CHUNK_SIZE / (first_counts + 1) + CHUNK_SIZE / (second_counts + 1)
    return np.log(((first - second) ** 2).sum(axis=-1) / variances + 1e-9)


def score_log_distances(log_distances: np.ndarray, typical: float) -> np.ndarray:
    """Return log likelihoods of the same fish. All distances up to `typical` score 0."""
    excess = np.maximum(log_distances - typical, 0) / LOG_DISTANCE_SCALE
    return -(DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(excess**2 / DEGREES_OF_FREEDOM)
