"""Fits a weight law for each species in a table of weighed fish."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.named_columns import MM_PER_UNIT
from mmfish.io.output_guard import guard_files
from mmfish.morphometry.weight import (
    AREA,
    MIN_FISH,
    LengthWeightModel,
    compute_condition_factor,
    fit_law,
)
from mmfish.morphometry.weight_tables import read_weighings, write_laws

# With this many fish, an implausible law is a wrong unit and not noise. Chosen empirically.
MIN_RELIABLE_COUNT = 30


@dataclass(frozen=True)
class WeightFit:
    laws: list[LengthWeightModel]
    condition_factors: dict[str, float]  # the mean Fulton's K of each species; empty for areas
    skipped_row_count: int
    skipped_species: list[str]  # too few fish, or weights that do not increase with size


def fit_weight(
    table: str | Path,
    out: str | Path | None = None,
    *,
    measure: str | None = None,
    unit: str | None = None,
    weight_unit: str | None = None,
    size_column: str | None = None,
    overwrite: bool = False,
) -> WeightFit:
    """Fit W = a X^b for each species. Omitted options are read from the table's header.

    Args:
        table: A CSV file with a size, a weight and optionally a species for each fish.
        out: A CSV file for `measure(weights=out)`. None writes no file.
        measure: "total_length", "fork_length", "standard_length" or "area".
        unit: Of the size: "mm", "cm", "m" or "in".
        weight_unit: "mg", "g", "kg", "oz" or "lb".
        size_column: The header of the size column.
        overwrite: Replace `out` even if it was modified or mmfish did not write it.
    """
    fish = read_weighings(Path(table), measure, unit, weight_unit, size_column)
    laws, condition_factors, skipped_species = [], {}, []
    for species in np.unique(fish.species).tolist():
        sizes, grams = (values[fish.species == species] for values in (fish.sizes, fish.grams))
        law = fit_law(sizes, grams, species, fish.measure, fish.unit)
        # Unnamed rows among named ones must not become the law of every other species.
        if law is None or (not species and len(sizes) < len(fish.sizes)):
            skipped_species.append(species or "(no species)")
            continue
        try:
            law.validate()
        except MmfishError as error:
            if len(sizes) > len(fish.sizes) / 2 or len(sizes) >= MIN_RELIABLE_COUNT:
                raise MmfishError(f"{table}: {error}") from error
            skipped_species.append(species)
            continue
        laws.append(law)
        if fish.measure != AREA:
            factors = map(compute_condition_factor, grams, sizes * MM_PER_UNIT[fish.unit])
            condition_factors[species] = float(np.mean(list(factors)))
    if not laws:
        raise MmfishError(
            f"{table}: no species has {MIN_FISH} or more fish whose weights fit their sizes. "
            "Check the units."
        )
    if out is not None:
        with (
            guard_files([out], inputs=[table], overwrite=overwrite) as guard,
            guard.replace_file(Path(out)) as scratch_path,
        ):
            write_laws(laws, scratch_path)
    return WeightFit(laws, condition_factors, fish.skipped_row_count, skipped_species)
