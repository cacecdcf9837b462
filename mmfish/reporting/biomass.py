"""The section on the total weight of the measured fish, and of a stock that they sample."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mmfish.errors import MmfishError
from mmfish.io.dataframes import find_column
from mmfish.reporting.blocks import Section, Tile
from mmfish.reporting.formatting import format_count, format_number
from mmfish.reporting.sample import Sample

_Z_95 = 1.96
_WEIGHT_EXPONENT = 3  # propagates the error of a length; fitted exponents are close to it


def build_biomass_section(sample: Sample, stock: int | None) -> Section:
    """Sum the weights of a stereo result, and scale the mean weight to `stock` fish if given."""
    section, weights = Section("Biomass"), pd.Series(dtype=float)
    if find_column(sample.fish, "weight_g"):
        weights = sample.get_sizes("weight_g", np.flatnonzero(sample.is_included))
    if weights.empty:
        if stock:
            raise MmfishError(
                "stock (--stock) needs weights, and no unflagged fish has one. Measure with "
                "weights (--weights)."
            )
        return section
    if sample.noun != "detection" and find_column(sample.fish, "length_sd_mm"):
        margin = _Z_95 * np.linalg.norm(_compute_weight_deviations(sample.fish.loc[weights.index]))
        count = format_count(len(weights), sample.noun)
        section.tiles.append(_build_tile("Biomass measured", weights.sum(), margin, f"of {count}"))
        section.blocks.append(
            "The measured biomass is the sum of the estimated weights, without flagged fish. Its "
            "interval covers the error of each length and the scatter about the weight law. A "
            "fish that is seen twice counts twice."
        )
    if stock:
        mean = sample.estimate_mean(weights)
        detail = f"for {stock:,} fish"
        section.tiles.append(
            _build_tile("Biomass of the stock", stock * mean.mean, stock * mean.margin, detail)
        )
        section.blocks.append(
            f"The biomass of the stock is {stock:,} times the mean weight, with the interval of "
            "that mean. It assumes that the measured fish are a random sample of the stock."
        )
    return section


def _compute_weight_deviations(fish: pd.DataFrame) -> pd.Series:
    names = ["weight_g", "weight_low_g", "weight_high_g", "length_sd_mm", "length_mm"]
    weights, lows, highs, deviations, lengths = (fish.reindex(columns=names)[n] for n in names)
    law_deviations = ((highs - lows) / (2 * _Z_95)).fillna(0)
    return np.hypot(law_deviations, (_WEIGHT_EXPONENT * weights * deviations / lengths).fillna(0))


def _build_tile(title: str, grams: float, margin: float, detail: str) -> Tile:
    unit, unit_grams = ("t", 1e6) if grams >= 1e6 else ("kg", 1e3) if grams >= 1e3 else ("g", 1)
    value, low, high = (
        format_number(weight / unit_grams, grams / unit_grams, 4)
        for weight in (grams, max(grams - margin, 0), grams + margin)
    )
    interval = f"95% interval {low} to {high}, " if np.isfinite(margin) else ""
    return Tile(title, value, interval + detail, unit)
