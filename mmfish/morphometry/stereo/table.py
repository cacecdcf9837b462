"""The columns of a stereo result, and the weights and track ids in them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.results.frame_journal import JournalEntry
from mmfish.io.results.writer import round_cell
from mmfish.morphometry.flags import is_excluded, parse_flags
from mmfish.morphometry.measurer import FishMeasurer, Measurement
from mmfish.morphometry.row_builder import END_COLUMNS, WEIGHT_COLUMNS
from mmfish.morphometry.stereo.reconstruction import METRIC_COLUMNS, PIXEL_COLUMNS, Row
from mmfish.morphometry.stereo.tracks import StereoTracker, summarize_stereo_tracks
from mmfish.morphometry.weight import AREA
from mmfish.morphometry.weight_estimator import WeightEstimator
from mmfish.morphometry.weight_tables import read_laws

if TYPE_CHECKING:
    import pandas as pd


class StereoTable:
    """Formats the rows of one run.

    Args:
        is_tracked: The frames are consecutive, and each fish gets a track id.
        length_kind: The user's name for the length; empty to name it by its source.
        default_length_kind: The source of most lengths, which a weight law must then take.
        weights: A table of weight laws.
        species: The class names.
    """

    def __init__(
        self,
        is_tracked: bool,
        length_kind: str,
        default_length_kind: str,
        weights: str | Path | None,
        species: Sequence[str],
    ) -> None:
        self._length_kind, self._weight_kind = length_kind, length_kind or default_length_kind
        self._tracker = StereoTracker() if is_tracked else None
        self._estimator = None
        if weights:
            laws = [law for law in read_laws(Path(weights)) if law.measure != AREA]
            if not laws:
                raise MmfishError(f"{weights} takes areas, but a stereo pair measures lengths.")
            self._estimator = WeightEstimator(laws, FishMeasurer(), self._weight_kind)
            self._estimator.check_species(species)
        self.columns = [
            *("image", "frame", "time_s", "fish", *(["track_id"] if is_tracked else [])),
            *("species", "score", *METRIC_COLUMNS, "reprojection_error_px", "length_px"),
            *(*PIXEL_COLUMNS, "width_mm", "length_kind", *WEIGHT_COLUMNS, "flags"),
        ]

    def format_rows(self, rows: list[Row]) -> list[list[Any]]:
        """Return the cells of each fish, without track ids."""
        for row in rows:
            row["length_kind"] = row["length_kind"] and (self._length_kind or row["length_kind"])
            self._add_weight(row)
        return [[round_cell(row.get(column)) for column in self.columns] for row in rows]

    def assign_tracks(self, entry: JournalEntry) -> list[list[Any]]:
        """Fill in the track ids of `entry.data`, and return it.

        Call this for each entry in order. The ids are not journaled: a resumed run recomputes them.
        """
        if self._tracker:
            names = [*END_COLUMNS, *(f"right_{name}" for name in END_COLUMNS), "length_mm"]
            indices, id_index = list(map(self.columns.index, names)), self.columns.index("track_id")
            values = np.array([[cells[i] for i in indices] for cells in entry.data], float)
            values = values.reshape(-1, len(names))
            is_reliable = np.array(
                [not is_excluded(cells[-1].split()) for cells in entry.data], bool
            )
            ids = self._tracker.update(
                entry.seconds or 0, values[:, :-1].reshape(-1, 2, 2, 2), values[:, -1], is_reliable
            )
            for cells, track_id in zip(entry.data, ids, strict=True):
                cells[id_index] = track_id
        return entry.data

    def summarize_tracks(self, rows: pd.DataFrame, image_size: tuple[int, int]) -> pd.DataFrame:
        """Return a row for each fish of the result's `rows`, with the weight of its length."""
        import pandas as pd

        tracks = summarize_stereo_tracks(rows, image_size)
        records = tracks.to_dict("records")
        for record in records:
            record["flags"] = parse_flags(record["flags"])
            self._add_weight(record)
        return pd.DataFrame(records, columns=[*tracks.columns[:-1], *WEIGHT_COLUMNS, "flags"])

    def _add_weight(self, row: Row) -> None:
        """Add the weight columns, and join the set of flags."""
        length = row.get("length_mm", np.nan)
        if self._estimator and length > 0 and row["length_kind"] == self._weight_kind:
            empty = np.empty((0, 2))
            fish = Measurement({}, {"length": length}, np.nan, [], empty, empty, empty, empty)
            cells, flags = self._estimator.estimate_weight(fish, row["species"])
            row |= cells
            row["flags"].update(flags)
        row["flags"] = " ".join(sorted(row["flags"]))
