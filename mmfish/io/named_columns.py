"""Tables whose columns are looked up by name, with or without a unit suffix."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.tables import clean_cells, iter_table_rows, parse_numbers
from mmfish.io.text import MAX_TEXT_BYTES

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
GRAMS_PER_UNIT = {"mg": 0.001, "g": 1.0, "kg": 1000.0, "oz": 28.349523125, "lb": 453.59237}
UNIT_ALIASES = {"inch": "in", "inches": "in", "grams": "g", "lbs": "lb"}
UNIT_ALIASES |= {f"{unit}2": unit for unit in MM_PER_UNIT}
FOOTERS = ("total", "totals", "sum", "mean", "average")


def normalize_name(text: str) -> str:
    """Normalize `Fork length (mm)` to `fork_length_mm`. Species are compared in this form too."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def is_footer(first_cell: str) -> bool:
    """Return whether a last row that starts with `first_cell` holds totals."""
    return first_cell.casefold().strip(":.* ") in FOOTERS


def iter_named_rows(
    path: Path, key: Collection[str], max_bytes: float = math.inf
) -> Iterator[list[str]]:
    """Yield the first row that has one of the `key` column names, then the rows below it.

    Their cells are unprocessed, and as many as the header's. Repeated headers and trailing totals
    are skipped.
    """
    rows = iter_table_rows(path, max_bytes)
    if not (header := next((row for row in rows if _is_header(row, key)), None)):
        return
    yield header
    footers: list[list[str]] = []  # data after all, if another row follows
    for row in rows:
        if len(row) != len(header):
            if any(map(str.strip, row[len(header) :])):
                raise MmfishError(f"{path}: the row {row[:8]} has more cells than the header.")
            row = (row + [""] * len(header))[: len(header)]
        if is_footer(next(filter(str.strip, row))):
            footers.append(row)
        elif row != header:
            yield from footers
            footers.clear()
            yield row


class Table:
    """The rows of `path` below the first row that has one of the `key` column names."""

    def __init__(self, path: Path, key: Collection[str]) -> None:
        self.path = path
        rows = iter_named_rows(path, key, MAX_TEXT_BYTES)
        self.header = [normalize_name(cell) for cell in next(rows, [])]
        self.rows = list(map(clean_cells, rows))
        if not self.rows:
            raise MmfishError(f"{path} needs a column named {' or '.join(key)}, and rows.")

    def find_column(self, names: Collection[str]) -> str | None:
        """Return the column that has one of `names`, with or without a unit; None if absent."""
        matches = [name for name in self.header if name in names or split_unit(name)[0] in names]
        if len(matches) > 1:
            raise MmfishError(
                f"{self.path} has the columns {' and '.join(matches)}. Keep one, or choose among "
                "sizes with size_column (--size-column)."
            )
        return matches[0] if matches else None

    def require_column(self, names: Collection[str], description: str) -> str:
        """As `find_column`, but raise an error that names `description` if it is absent."""
        column = self.find_column(names)
        if column is None:
            columns = ", ".join(self.header)
            raise MmfishError(f"{self.path} has no column for {description}. It has {columns}.")
        return column

    def get_cells(self, name: str) -> list[str]:
        """Return the cells of a column; empty strings if the table does not have it."""
        return [dict(zip(self.header, row, strict=False)).get(name, "") for row in self.rows]

    def parse_column(self, name: str) -> np.ndarray:
        """Return a column as (N,) floats; NaN for empty cells."""
        try:
            return np.array(parse_numbers(self.get_cells(name)))
        except ValueError as error:
            raise MmfishError(f"{self.path}, column {name}: {error}.") from error


def normalize_unit(unit: str) -> str:
    return UNIT_ALIASES.get(normalize_name(unit), normalize_name(unit))


def split_unit(name: str) -> tuple[str, str | None]:
    """Split `fork_length_mm` into `fork_length` and `mm`; the unit is None if there is none."""
    stem, _, suffix = name.rpartition("_")
    is_unit = normalize_unit(suffix) in MM_PER_UNIT | GRAMS_PER_UNIT
    return (stem, normalize_unit(suffix)) if stem and is_unit else (name, None)


def _is_header(row: list[str], key: Collection[str]) -> bool:
    names = [split_unit(normalize_name(cell))[0] for cell in row if cell]
    return len(names) > 1 and any(name in key for name in names)
