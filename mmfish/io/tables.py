"""Tables as spreadsheets save them, and text that stays text in a spreadsheet."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.text import MAX_TEXT_BYTES, open_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MISSING_VALUE_TOKENS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."})
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def escape_formula(text: str) -> str:
    """Escape text that a spreadsheet would evaluate as a formula. `read_table` reverses this."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def read_table(path: Path) -> list[list[str]]:
    """Read the stripped cells of each non-empty row. The caller skips any title rows."""
    return [clean_cells(cells) for cells in iter_table_rows(path, MAX_TEXT_BYTES)]


def clean_cells(cells: Iterable[str]) -> list[str]:
    return [unescape_formula(cell.strip()) for cell in cells]


def iter_table_rows(path: Path, max_bytes: float) -> Iterator[list[str]]:
    """Yield the unprocessed cells of each non-empty row, with any usual separator."""
    with open_text(path, max_bytes) as file:
        start = file.read(100_000)
        declared = re.match(r"sep=(.)\s*[\r\n]", start)
        file.seek(0)
        file.read(declared.end() if declared else 0)
        lines = [line for line in start.splitlines() if line.strip()][:50]
        # The comma loses a tie: it is the decimal mark of files that use another separator.
        separator = (
            declared[1] if declared else max(";\t|,", key=lambda s: sum(s in x for x in lines))
        )
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        try:
            yield from (cells for cells in reader if any(map(str.strip, cells)))
        except csv.Error as error:
            raise MmfishError(f"{path}, line {reader.line_num}: {error}.") from error


def parse_numbers(cells: Iterable[str]) -> list[float]:
    """Parse numbers that share one format, such as a column. Empty cells and NA are NaN.

    Raises a ValueError that shows a non-numeric cell, or one like 1,234 if no other cell
    determines whether its comma marks decimals or thousands.
    """
    cells = list(cells)
    with suppress(ValueError):  # the usual format is several times as fast
        return [float(cell) if cell else math.nan for cell in cells]
    commas_are_decimal = has_decimal_commas(cells)
    return [parse_number(cell, commas_are_decimal) for cell in cells]


def has_decimal_commas(cells: Sequence[str]) -> bool:
    """Whether commas in `cells` are decimal marks. Raises ValueError if that is ambiguous."""
    with_comma = [cell for cell in cells if "," in cell and "." not in cell]
    if not all(_THOUSANDS_OR_DECIMAL.fullmatch(cell) for cell in with_comma):
        return True
    if with_comma and not any("." in cell for cell in cells):
        raise ValueError(f"the comma in {with_comma[0]!r} may mark decimals or thousands")
    return False


def parse_number(cell: str, commas_are_decimal: bool = True) -> float:
    """Parse a number with a decimal point or comma. An empty cell or NA is NaN."""
    try:
        return float(cell)
    except ValueError:
        digits = "".join(cell.replace("\N{MINUS SIGN}", "-").split())
    if digits.casefold() in MISSING_VALUE_TOKENS:
        return math.nan
    comma_is_last = digits.rfind(",") > digits.rfind(".")
    if comma_is_last and (commas_are_decimal or "." in digits):
        digits = digits.replace(".", "").replace(",", ".")
    try:
        return float(digits.replace(",", ""))
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a number") from None


def split_number_fields(line: str) -> list[str]:
    """Split a line of numbers at spaces or semicolons, or else at commas."""
    fields = line.replace(";", " ").replace(", ", " ").split()
    return [field for field in fields[0].split(",") if field] if len(fields) == 1 else fields


def parse_number_line(line: str) -> list[float]:
    """Parse the fields of `line` as numbers."""
    try:
        return list(map(float, line.split()))
    except ValueError:
        return [parse_number(field) for field in split_number_fields(line)]
