"""The return value of `measure`: summary statistics, and access to the rows."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mmfish.errors import MmfishError
from mmfish.io.results.combined import VIDEO_COLUMNS, assign_video_columns
from mmfish.io.results.frame_journal import JournalEntry
from mmfish.io.results.metadata import ResultMetadata, is_modified
from mmfish.io.results.writer import Row, encode_csv
from mmfish.io.tables import unescape_formula
from mmfish.morphometry.flags import is_excluded

if TYPE_CHECKING:
    import pandas as pd

SUMMARY_COLUMNS = ("length_px", "length_mm", "width_mm", "weight_g")
TEXT_COLUMNS = ("image", "species", "length_kind", "flags", *VIDEO_COLUMNS)
MAX_LISTED_IMAGES = 3


@dataclass
class RunningMoments:
    """Mean and standard deviation by Welford's algorithm."""

    count: int = 0
    mean: float = 0.0
    sum_of_squares: float = 0.0  # about the mean

    def add_value(self, value: float) -> None:
        self.count += 1
        delta = value - self.mean
        self.mean += delta / self.count
        self.sum_of_squares += delta * (value - self.mean)

    @property
    def deviation(self) -> float:
        return math.sqrt(self.sum_of_squares / (self.count - 1)) if self.count > 1 else math.nan


class MeasurementResult:
    """The outcome of `measure`. Its rows are in memory only if no file was written.

    Attributes:
        fish: The number of rows.
        flags: The number of fish with each flag.
        excluded_count: The number of fish that their flags exclude from `sizes`.
        sizes: The count, mean and deviation of each (species, column).
    """

    def __init__(self, metadata: ResultMetadata, columns: list[str], path: Path | None) -> None:
        self.metadata, self.columns, self.path = metadata, columns, path
        self.fish = self.excluded_count = 0
        self.flags: Counter[str] = Counter()
        self.sizes: dict[tuple[str, str], RunningMoments] = defaultdict(RunningMoments)
        self._csv_content = bytearray(encode_csv([columns]))

    @classmethod
    def from_file(cls, path: Path, metadata: ResultMetadata) -> MeasurementResult:
        """Summarize a table that `measure` wrote."""
        with path.open(encoding="utf-8", newline="") as file:
            rows = csv.reader(file)
            result = cls(metadata, next(rows), path)
            result._summarize_rows([*map(unescape_formula, row)] for row in rows)
        return result

    @property
    def photos(self) -> int:
        """The number of measured images and video frames."""
        return self.metadata.frames

    @property
    def problems(self) -> list[str]:
        """A message for each input that could not be measured."""
        return self.metadata.problems

    @property
    def without_fish(self) -> list[str]:
        """The paths of the still images in which there is no fish."""
        images = self.metadata.images
        return [image.path for image in images if not image.fish and image.frame is None]

    def add_entry(self, entry: JournalEntry) -> None:
        """Add the rows in `entry.data`."""
        if self.path is None:
            self._csv_content += encode_csv(entry.data)
        self._summarize_rows(entry.data)

    def _summarize_rows(self, rows: Iterable[Row]) -> None:
        for cells in rows:
            row = dict(zip(self.columns, cells, strict=True))
            flags = row["flags"].split()
            self.fish += 1
            self.flags.update(flags)
            if is_excluded(flags):
                self.excluded_count += 1
                continue
            for column in SUMMARY_COLUMNS:
                if row[column] not in (None, ""):
                    self.sizes[row["species"], column].add_value(float(row[column]))

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each fish, with the columns of the CSV file. Unknown values are NaN."""
        import pandas as pd

        if self.path and is_modified(self.path, self.metadata):
            raise MmfishError(f"{self.path} was modified after this call of measure wrote it.")
        types = dict.fromkeys(self.columns, "float64") | dict.fromkeys(TEXT_COLUMNS, "str")
        table = pd.read_csv(
            self.path or io.BytesIO(self._csv_content),
            dtype=types | {"frame": "Int64", "fish": "int64"},
            keep_default_na=False,
            na_values={column: "" for column in self.columns if column not in TEXT_COLUMNS},
        )
        for column in ("image", "species"):  # undo `escape_formula`
            table[column] = table[column].str.replace(r"^'([=+@\t\r-])", r"\1", regex=True)
        return assign_video_columns(table, self.metadata)

    def __str__(self) -> str:
        lines = [f"{self.fish} fish in {self.photos} {'photo' if self.photos == 1 else 'photos'}."]
        if names := self.without_fish:
            suffix = ", ..." if len(names) > MAX_LISTED_IMAGES else ""
            lines.append(f"No fish in {len(names)}: {', '.join(names[:MAX_LISTED_IMAGES])}{suffix}")
        if self.flags:
            counts = ", ".join(f"{count} {flag}" for flag, count in self.flags.most_common())
            lines.append(f"Flags: {counts}. {self.excluded_count} fish are left out of the means.")
        for (species, column), moments in self.sizes.items():
            deviation = f", SD {moments.deviation:.1f}" if moments.count > 1 else ""
            kind = f" ({self.metadata.length_kind})" if column.startswith("length") else ""
            lines.append(
                f"{species} {column}: mean {moments.mean:.1f}{deviation}, of {moments.count}{kind}"
            )
        return "\n".join(lines)
