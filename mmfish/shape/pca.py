"""Principal components, and their perturbation by the unscented transform (Eqs. 1 and 2)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mmfish.geometry.points import to_complex, to_xy

# Grid points that approximate each uniform perturbation. Odd, so that zero is included.
PERTURBATION_STEPS = 5


@dataclass(frozen=True)
class PrincipalComponents:
    """A Gaussian over vectors (x1, y1, ..., xK, yK). The field names are stored keys."""

    mean: np.ndarray  # (D,)
    directions: np.ndarray  # (D, D) principal axes, as unit rows
    variances: np.ndarray  # (D,) in descending order

    @classmethod
    def fit(cls, vectors: np.ndarray) -> PrincipalComponents:
        """Fit (N, D) `vectors`. NaN values are excluded pairwise from the covariance."""
        is_finite = np.isfinite(vectors).astype(float)
        mean = np.nansum(vectors, axis=0) / is_finite.sum(axis=0).clip(1)
        offsets = np.nan_to_num(vectors - mean)
        variances, eigenvectors = np.linalg.eigh(
            offsets.T @ offsets / (is_finite.T @ is_finite).clip(1)
        )
        directions = eigenvectors.T[::-1]
        # A canonical sign gives similar data sets similar axes, which fine-tuning relies on.
        largest_entries = directions[np.arange(len(mean)), np.abs(directions).argmax(axis=1)]
        return cls(mean, directions * np.sign(largest_entries)[:, None], variances[::-1].clip(0))

    def compute_sigma_points(self, spread: int = 3) -> tuple[np.ndarray, np.ndarray]:
        """Return (2D + 1, D) sigma points and their weights, with this mean and covariance."""
        total = len(self.mean) + spread
        offsets = np.sqrt(total * self.variances)[:, None] * self.directions
        points = np.concatenate([[self.mean], self.mean + offsets, self.mean - offsets])
        return points, np.array([spread / total] + [1 / (2 * total)] * 2 * len(offsets))

    def apply_perturbation(
        self, x: float, y: float, degrees: float, spread: int = 3
    ) -> PrincipalComponents:
        """Refit the components to sigma points that are rotated about the origin and shifted.

        Args:
            x: The limit of the uniform shift along x, in either direction.
            y: The same along y.
            degrees: The limit of the uniform rotation, in either direction.
            spread: The scaling parameter (kappa) of the unscented transform.
        """
        points, weights = self.compute_sigma_points(spread)
        equal_weight_points = np.repeat(points, np.rint(weights / weights[-1]).astype(int), axis=0)
        grid = np.linspace(-1, 1, PERTURBATION_STEPS)
        rotations = np.exp(1j * np.radians(degrees) * grid)
        shifts = (x * grid[:, None] + 1j * y * grid).ravel()
        shapes = to_complex(equal_weight_points.reshape(len(equal_weight_points), -1, 2))
        perturbed_shapes = shifts[:, None, None, None] + rotations[:, None, None] * shapes
        return PrincipalComponents.fit(to_xy(perturbed_shapes).reshape(-1, len(self.mean)))

    def apply_scale(self, factor: float) -> PrincipalComponents:
        """Return the components of the vectors multiplied by `factor`."""
        return PrincipalComponents(self.mean * factor, self.directions, self.variances * factor**2)

    def to_dict(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> PrincipalComponents:
        return cls(**{name: np.array(values) for name, values in stored.items()})
