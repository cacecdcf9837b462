"""Reads a large result table into a DataFrame, also after a spreadsheet or R has saved it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from mmfish.errors import MmfishError
from mmfish.io.named_columns import iter_named_rows, normalize_name
from mmfish.io.tables import MISSING_VALUE_TOKENS, parse_numbers, unescape_formula

TEXT_COLUMNS = ("image", "species", "length_kind", "flags", "arena", "site", "video")
MAX_MAGNITUDE = 1e12  # far above any measurement, and safe to square and sum
_CHUNK_ROWS = 2000  # bounds the memory of cells as strings; chosen empirically


def read_dataframe(
    path: Path, keys: Collection[str], is_used: Callable[[str], object]
) -> pd.DataFrame:
    """Read the rows below the first line that has a column named in `keys`.

    Returns:
        The columns for whose normalized name `is_used` is true: TEXT_COLUMNS as categoricals
        with "" for an empty cell, the others as floats. No columns if there is no such line.
    """
    rows = iter_named_rows(path, keys)
    names = list(map(normalize_name, next(rows, [])))
    used = [name for name in names if is_used(name)]
    if duplicate := next((name for name in used if used.count(name) > 1), None):
        raise MmfishError(f"{path} has two columns named {duplicate}. Keep one.")
    texts: dict[str, list[str]] = {name: [] for name in used if name in TEXT_COLUMNS}
    # Buffers grow in place; concatenating the chunks would double the peak memory.
    numbers = {name: bytearray() for name in used if name not in texts}
    distinct_texts: dict[str, str] = {}
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        cells = dict(zip(names, zip(*chunk, strict=True), strict=True))
        for name, column in texts.items():
            column += map(distinct_texts.setdefault, cells[name], cells[name])
        values = _parse_columns(path, {name: cells[name] for name in numbers})
        if numbers and (is_empty := np.isnan(values).all(axis=0)).any():
            row = " ".join(filter(None, chunk[is_empty.argmax()]))[:60]
            raise MmfishError(f"{path}: the row {row!r} has no numbers. Delete it.")
        for buffer, column_values in zip(numbers.values(), values, strict=True):
            buffer += column_values.tobytes()
    columns = {name: np.frombuffer(buffer) for name, buffer in numbers.items()}
    columns |= {name: map_text(pd.Series(texts[name]), _clean_text) for name in texts}
    return pd.DataFrame(columns, copy=False)


def map_text(cells: pd.Series, convert: Callable[[str], str] = str) -> pd.Categorical:
    """Apply `convert` once to each distinct cell. Missing cells are passed as ""."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return pd.Categorical(["" if pd.isna(cell) else convert(cell) for cell in distinct]).take(codes)


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """Return the first of `names` that is a column of `table` with at least one value."""
    return next((name for name in names if name in table and table[name].notna().any()), None)


def _parse_columns(path: Path, columns: dict[str, Sequence[str]]) -> np.ndarray:
    """Return (C, N) floats. All are parsed together: one column may not tell what 1,234 means."""
    try:
        values = np.array(parse_numbers(chain(*columns.values())))
    except ValueError as error:
        name = next(n for n in columns for cell in columns[n] if repr(cell[:40]) in str(error))
        raise MmfishError(f"{path}, column {name}: {error}.") from error
    values = values.reshape(len(columns), -1 if columns else 0)
    if (is_large := (np.abs(values) > MAX_MAGNITUDE).any(axis=1)).any():
        raise MmfishError(f"{path}, column {[*columns][is_large.argmax()]}: a value is too large.")
    return values


def _clean_text(cell: str) -> str:
    """Trim `cell`, and undo the formula escape of mmfish and the NA of other programs."""
    cell = cell.strip()
    return "" if cell.casefold() in MISSING_VALUE_TOKENS else unescape_formula(cell)
