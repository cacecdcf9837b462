"""Reads tables of weighed fish, and reads and writes tables of weight laws."""

from __future__ import annotations

import csv
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.named_columns import (
    GRAMS_PER_UNIT,
    MM_PER_UNIT,
    Table,
    normalize_name,
    normalize_unit,
    split_unit,
)
from mmfish.io.tables import escape_formula
from mmfish.morphometry.weight import AREA, LengthWeightModel

LENGTH_KINDS = ("standard_length", "fork_length", "total_length")  # shortest to longest
SIZE_COLUMNS = {
    **{kind: kind for kind in LENGTH_KINDS},
    **{"tl": "total_length", "fl": "fork_length", "sl": "standard_length"},
    **{"length": None, AREA: AREA},  # "length" alone does not state its kind
}
WEIGHT_COLUMNS = ("weight", "mass", "wt")
# Relative tolerance between lengths that were rounded in different units: 0.5 cm in 20 cm.
UNIT_ROUNDING_TOLERANCE = 0.025
MAX_LISTED_ROWS = 10


@dataclass(frozen=True)
class Weighings:
    species: np.ndarray  # (N,) strings; empty where the table names none
    sizes: np.ndarray  # (N,) in `unit`
    grams: np.ndarray  # (N,)
    measure: str
    unit: str
    skipped_row_count: int  # rows without a positive size and weight


def read_weighings(
    path: Path,
    measure: str | None = None,
    unit: str | None = None,
    weight_unit: str | None = None,
    size_column: str | None = None,
) -> Weighings:
    """Read a table of weighed fish. Omitted options come from headers such as `Weight (kg)`."""
    table = Table(path, WEIGHT_COLUMNS)
    measure = normalize_name(measure) if measure else None
    size_name = _select_size_column(table, measure, size_column)
    weight_name = table.require_column(WEIGHT_COLUMNS, "weight")

    header_kind = SIZE_COLUMNS.get(split_unit(size_name)[0])
    if not (measure := measure or header_kind):
        raise MmfishError(
            f"{path} does not say which length {size_name!r} is. Pass measure (--measure): "
            "total_length, fork_length or standard_length."
        )
    if header_kind and header_kind != measure:
        raise MmfishError(f"{path}: the column {size_name!r} is {header_kind}, not {measure}.")
    unit = _resolve_unit(path, size_name, unit, MM_PER_UNIT, "unit (--unit)")
    weight_unit = _resolve_unit(
        path, weight_name, weight_unit, GRAMS_PER_UNIT, "weight_unit (--weight-unit)"
    )
    sizes = table.parse_column(size_name)
    if measure in LENGTH_KINDS:
        _check_length_order(table, size_name, sizes, measure, unit)
    grams = table.parse_column(weight_name) * GRAMS_PER_UNIT[weight_unit]
    is_valid = (sizes > 0) & (grams > 0) & np.isfinite(sizes * grams)
    spellings: dict[str, str] = {}
    species = np.array(
        [spellings.setdefault(normalize_name(name), name) for name in table.get_cells("species")]
    )
    return Weighings(
        species[is_valid], sizes[is_valid], grams[is_valid], measure, unit, int((~is_valid).sum())
    )


def read_laws(path: Path) -> list[LengthWeightModel]:
    """Read one law per row, from at least the columns `measure`, `unit`, `a` and `b`."""
    table = Table(path, ["a"])
    for name in ("measure", "unit", "a", "b"):
        table.require_column([name], name)
    numbers = np.transpose(
        [table.parse_column(field.name) for field in fields(LengthWeightModel)[3:]]
    )
    laws: dict[str, LengthWeightModel] = {}
    text_columns = map(table.get_cells, ("species", "measure", "unit"))
    for species, measure, unit, values in zip(*text_columns, numbers.tolist(), strict=True):
        law = LengthWeightModel(species, normalize_name(measure), normalize_unit(unit), *values)
        try:
            if laws.setdefault(normalize_name(species), law) is not law:
                raise MmfishError(f"there are two rows for {species or 'any species'}.")
            law.validate()
        except MmfishError as error:
            raise MmfishError(f"{path}: {error}") from error
    return list(laws.values())


def write_laws(laws: Sequence[LengthWeightModel], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in fields(LengthWeightModel))
        for law in laws:
            writer.writerow(
                escape_formula(value) if isinstance(value, str) else f"{value:.10g}"
                for value in astuple(law)
            )


def _select_size_column(table: Table, measure: str | None, size_column: str | None) -> str:
    if size_column:
        return table.require_column([normalize_name(size_column)], size_column)
    if measure:
        aliases = [name for name, kind in SIZE_COLUMNS.items() if kind == measure]
        generic_name = AREA if measure == AREA else "length"
        return table.find_column([measure, *aliases]) or table.require_column(
            [generic_name], measure
        )
    length_names = [name for name in SIZE_COLUMNS if name != AREA]
    return table.find_column(length_names) or table.require_column([AREA], "length or area")


def _check_length_order(
    table: Table, size_name: str, sizes: np.ndarray, measure: str, unit: str
) -> None:
    """Raise MmfishError if another column contradicts standard <= fork <= total length."""
    for other_name in table.header:
        stem, other_unit = split_unit(other_name)
        other_kind, other_unit = SIZE_COLUMNS.get(stem), other_unit or unit
        if other_kind not in LENGTH_KINDS or other_kind == measure or other_unit not in MM_PER_UNIT:
            continue
        try:
            other_sizes = table.parse_column(other_name) * (
                MM_PER_UNIT[other_unit] / MM_PER_UNIT[unit]
            )
        except MmfishError:
            continue  # text in a column that is not fitted
        columns = [(size_name, sizes), (other_name, other_sizes)]
        if LENGTH_KINDS.index(other_kind) < LENGTH_KINDS.index(measure):
            columns.reverse()
        (short_name, short_sizes), (long_name, long_sizes) = columns
        tolerance = 0 if other_unit == unit else UNIT_ROUNDING_TOLERANCE
        rows = np.flatnonzero((long_sizes > 0) & (short_sizes > long_sizes * (1 + tolerance)))
        if len(rows):
            row_numbers = ", ".join(map(str, rows[:MAX_LISTED_ROWS] + 1))
            if len(rows) > MAX_LISTED_ROWS:
                row_numbers += ", ..."
            raise MmfishError(
                f"{table.path}: {short_name} exceeds {long_name} in {len(rows)} of {len(sizes)} "
                f"rows (data rows {row_numbers}; the first has "
                f"{table.get_cells(short_name)[rows[0]]} "
                f"and {table.get_cells(long_name)[rows[0]]}). Check for swapped columns or cells."
            )


def _resolve_unit(
    path: Path, column: str, given_unit: str | None, units: Collection[str], option: str
) -> str:
    header_unit = split_unit(column)[1]
    unit = normalize_unit(given_unit) if given_unit else header_unit
    if unit is None or unit not in units:
        raise MmfishError(f"{path}: pass the unit of {column!r} as {option}: {', '.join(units)}.")
    if header_unit and header_unit != unit:
        raise MmfishError(f"{path}: the column {column!r} is in {header_unit}, not in {unit}.")
    return unit
