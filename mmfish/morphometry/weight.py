"""Weight from a length or an area, by the allometric law W = a X^b."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.named_columns import MM_PER_UNIT

AREA = "area"
MIN_FISH = 3  # two parameters, and one degree of freedom for the residual variance
# Fulton's K ranges from about 0.04 (pipefish) to 5 (boxfish). Far outside that, a unit is wrong.
PLAUSIBLE_CONDITION = (0.02, 8.0)
AREA_PER_SQUARED_LENGTH = 1 / 6  # of a typical side view; used only to check units


@dataclass(frozen=True)
class LengthWeightModel:
    """W in grams, and X in `unit` or, for an area, its square. The fields are the CSV's columns."""

    species: str  # empty for any species
    measure: str  # "area", or the kind of length: "total_length", "fork_length" and so on
    unit: str
    a: float
    b: float
    # Statistics of a fit, which published coefficients usually lack.
    n: float = math.nan
    b_error: float = math.nan  # standard error
    log_scatter: float = math.nan  # residual standard deviation of ln W
    size_mean: float = math.nan  # geometric mean of X
    size_min: float = math.nan
    size_max: float = math.nan

    def predict_grams(self, size_mm: float) -> float:
        """Return the median weight for a length in mm, or an area in mm²."""
        return self.a * self._to_unit(size_mm) ** self.b

    def predict_interval(self, size_mm: float) -> tuple[float, float]:
        """Return the 95% prediction interval in grams; NaN without the statistics of a fit."""
        from scipy.special import stdtrit

        log_offset = math.log(self._to_unit(size_mm) / self.size_mean)
        variance = self.log_scatter**2 * (1 + 1 / self.n) + (self.b_error * log_offset) ** 2
        factor = math.exp(stdtrit(self.n - 2, 0.975) * math.sqrt(variance))
        grams = self.predict_grams(size_mm)
        return grams / factor, grams * factor

    def is_extrapolation(self, size_mm: float) -> bool:
        size = self._to_unit(size_mm)
        return size < self.size_min or size > self.size_max

    def validate(self) -> None:
        """Raise MmfishError for invalid coefficients, or an implausible condition factor."""
        if self.unit not in MM_PER_UNIT:
            raise MmfishError(f"the unit {self.unit!r} is not one of {', '.join(MM_PER_UNIT)}.")
        if not (0 < self.a < math.inf and 0 < self.b < 10):
            raise MmfishError(f"a = {self.a:g} must be positive, and b = {self.b:g} in (0, 10).")
        if self.size_mean <= 0 or self.n <= 2:
            raise MmfishError("size_mean must be above 0, and n above 2.")
        is_area = self.measure == AREA
        length_mm = 200.0
        if not math.isnan(self.size_mean):
            size_mm = self.size_mean / self._to_unit(1)
            length_mm = math.sqrt(size_mm / AREA_PER_SQUARED_LENGTH) if is_area else size_mm
        grams = self.predict_grams(length_mm**2 * AREA_PER_SQUARED_LENGTH if is_area else length_mm)
        low, high = PLAUSIBLE_CONDITION
        if not low <= compute_condition_factor(grams, length_mm) <= high:
            raise MmfishError(
                f"with sizes in {self.unit}, a {self.species or 'fish'} {length_mm:.0f} mm long "
                f"would weigh {grams:.4g} g. Check the units."
            )

    def _to_unit(self, size_mm: float) -> float:
        return size_mm / MM_PER_UNIT[self.unit] ** (2 if self.measure == AREA else 1)


def fit_law(
    sizes: np.ndarray, grams: np.ndarray, species: str, measure: str, unit: str
) -> LengthWeightModel | None:
    """Fit ln W on ln X by least squares, to (N,) `sizes` in `unit` and (N,) `grams`.

    Returns:
        The law, or None with fewer than MIN_FISH fish or only one distinct size.
    """
    count = len(sizes)
    if count < MIN_FISH or np.ptp(sizes) == 0:
        return None
    x, y = np.log(sizes), np.log(grams)
    sum_of_squares = float(((x - x.mean()) ** 2).sum())
    b = float((x - x.mean()) @ y / sum_of_squares)
    intercept = float(y.mean() - b * x.mean())
    residual_std = math.sqrt(((y - intercept - b * x) ** 2).sum() / (count - 2))
    return LengthWeightModel(
        species,
        measure,
        unit,
        a=math.exp(intercept),
        b=b,
        n=count,
        b_error=residual_std / math.sqrt(sum_of_squares),
        log_scatter=residual_std,
        size_mean=math.exp(x.mean()),
        size_min=float(sizes.min()),
        size_max=float(sizes.max()),
    )


def compute_condition_factor(grams: float, length_mm: float) -> float:
    """Return Fulton's K: 100 W / L^3, in grams and centimeters."""
    return 1e5 * grams / length_mm**3
