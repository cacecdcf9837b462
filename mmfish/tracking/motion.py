"""Log odds, from position and heading, that a detection continues an earlier one.

The constants were chosen empirically, on the sequences of `benchmarks/track_accuracy.py`.
"""

import numpy as np

from mmfish.tracking.midlines import compute_border_distances

BIRTH_DENSITY = 1e-3  # new fish per square body length and frame
OUTLIER_PROBABILITY = 0.03  # of a displacement that the velocity does not predict
ACCELERATION_WEIGHT = 0.7  # of a velocity change, relative to the position residual
FLIP_PROBABILITY = 0.04  # of a detection with head and tail swapped
EXIT_COST = 8.0  # log odds against linking a fish that has left or entered the image
EXIT_DISTANCE = 0.2  # body lengths outside the border at which EXIT_COST applies in full
MAX_EXTRAPOLATION_FRAMES = 64
INTERIOR_BIRTH_COST = 12.0  # log odds against a new fish more than a body length from the border


def score_positions(
    ends: np.ndarray,
    starts: np.ndarray,
    gaps: np.ndarray,
    prediction_errors: np.ndarray,
    displacements: np.ndarray,
    image_size: tuple[int, int],
) -> np.ndarray:
    """Return (E, S) log odds that each start continues each end.

    Args:
        ends: (E,) DETECTION records.
        starts: (S,) DETECTION records.
        gaps: (E, S) frames between them.
        prediction_errors: (E, S) typical constant-velocity error over `gaps`, in body lengths.
        displacements: (E, S) typical displacement over `gaps`, in body lengths.
        image_size: Width and height.
    """
    lengths = np.exp((ends["log_length"][:, None] + starts["log_length"]) / 2)
    offsets = starts["center"] - ends["center"][:, None]
    before, after = ends["velocity"][:, None], starts["velocity"][None]
    first = np.where(np.isnan(before), after, before)
    last = np.where(np.isnan(after), before, after)
    has_velocity, half_gaps = np.isfinite(first), np.minimum(gaps, MAX_EXTRAPOLATION_FRAMES) / 2
    # The mean velocity follows a turn. The difference penalizes an exchange at a crossing.
    predicted = np.where(has_velocity, (first + last) * half_gaps, 0)
    acceleration = np.where(has_velocity, (first - last) * half_gaps, 0)
    residuals = np.hypot(np.abs(offsets - predicted), ACCELERATION_WEIGHT * np.abs(acceleration))
    scales = np.where(
        has_velocity, prediction_errors + 0.1 * np.abs(predicted) / lengths, displacements
    )
    inlier_density = _compute_t_density(residuals / lengths, scales + 0.02)
    outlier_density = _compute_t_density(np.abs(offsets) / lengths, displacements + 0.4)
    density = (1 - OUTLIER_PROBABILITY) * inlier_density + OUTLIER_PROBABILITY * outlier_density
    exit_weights = _compute_exit_weights(ends, starts, gaps, lengths, image_size)
    return np.log(density / BIRTH_DENSITY) - EXIT_COST * exit_weights


def compute_interior_costs(starts: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Return (S,) log odds, due to their position, against DETECTION records being new fish."""
    distances = compute_border_distances(starts["center"], image_size)
    return np.where(distances > np.exp(starts["log_length"]), INTERIOR_BIRTH_COST, 0)


def _compute_exit_weights(
    ends: np.ndarray,
    starts: np.ndarray,
    gaps: np.ndarray,
    lengths: np.ndarray,
    image_size: tuple[int, int],
) -> np.ndarray:
    """Return (E, S): 0 inside the image, plus 1 for an end that exits and a start that enters."""
    origins, before, after = ends["center"][:, None], ends["velocity"][:, None], starts["velocity"]
    extrapolated = np.stack([origins + before * gaps, starts["center"] - after * gaps])
    head, tail = ends["direction"][:, None] * lengths / 2, -starts["direction"] * lengths / 2
    tips = np.stack([origins + head, starts["center"] + tail])
    outside, crossing = (
        np.fmax(-compute_border_distances(points, image_size) / (EXIT_DISTANCE * lengths), 0).clip(
            max=1
        )
        for points in (extrapolated, tips)
    )
    # An outbound and an inbound fish at the border are different fish, however close they are.
    opposed = np.where((head * tail.conj()).real > 0, 3 * crossing.min(axis=0), 0)
    out_of_view = outside + crossing * np.minimum((gaps - 1) / 16, 0.5)
    return np.maximum(out_of_view.clip(max=1).sum(axis=0), opposed)


def _compute_t_density(distances: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Bivariate Student's t with 3 degrees of freedom: fish motion has heavy tails."""
    return (1 + (distances / scales) ** 2 / 3) ** -2.5 / (2 * np.pi * scales**2)


def score_headings(rotations: np.ndarray, typical_angles: np.ndarray) -> np.ndarray:
    """Return the log ratio of a wrapped Cauchy to a uniform density, for unit `rotations`."""
    concentration = np.exp(-typical_angles - 0.05)
    aligned, flipped = (
        (1 - concentration**2) / (1 + concentration**2 - 2 * concentration * cosine)
        for cosine in (rotations.real, -rotations.real)
    )
    density = (1 - FLIP_PROBABILITY) * aligned + FLIP_PROBABILITY * flipped
    return np.where(rotations == 0, 0, np.log(density))
