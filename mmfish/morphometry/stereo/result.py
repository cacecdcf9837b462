"""The return value of a stereo measurement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from mmfish.errors import MmfishError
from mmfish.morphometry.flags import is_excluded, parse_flags
from mmfish.morphometry.result import MeasurementResult

if TYPE_CHECKING:
    import pandas as pd


class StereoResult(MeasurementResult):
    """The outcome of `measure` for a stereo pair.

    Attributes:
        tracks: For a video, a row per fish with its length, weight and speed.
    """

    tracks: pd.DataFrame | None = None

    @property
    def time_offset(self) -> float | None:
        """The seconds by which an event is later in the right video; None for images."""
        return self.metadata.settings["stereo"]["time_offset_s"]

    def to_dataframe(self, table: Literal["rows", "fish"] = "rows") -> pd.DataFrame:
        """Return a row per fish and frame, or with "fish" one row per fish of a video."""
        if table not in ("rows", "fish"):
            raise MmfishError(f'table must be "rows" or "fish", not {table!r}.')
        if table == "fish" and self.tracks is not None:
            return self.tracks.reset_index(drop=True)
        rows = super().to_dataframe()
        return rows.astype({"track_id": "Int64"}) if "track_id" in rows else rows

    def __str__(self) -> str:
        if self.tracks is None:
            return super().__str__()
        included = self.tracks.loc[[not is_excluded(parse_flags(f)) for f in self.tracks["flags"]]]
        lines = [
            f"{len(included)} fish measured in {self.photos} frames. "
            f"{len(self.tracks) - len(included)} short tracks are left out of the means."
        ]
        for species, fish in included.groupby("species"):
            for column in ("length_mm", "weight_g", "speed_mm_s"):
                if len(values := fish[column].dropna()):
                    lines.append(f"{species} {column}: mean {values.mean():.1f}, of {len(values)}")
        return "\n".join(lines)
