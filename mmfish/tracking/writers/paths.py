"""The file names of a tracking run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmfish.errors import MmfishError

SUFFIXES = (".csv", ".json", ".txt", ".slp", ".mp4")
REGION_TABLES = ("zones", "crossings", "lines")


def list_table_names(has_regions: bool) -> list[str]:
    return ["rows", "fish", "group", "counts", "behavior", *(REGION_TABLES if has_regions else ())]


@dataclass(frozen=True)
class TrackPaths:
    requested: Sequence[Path]  # the other files are beside the first
    has_regions: bool = False

    def __post_init__(self) -> None:
        suffixes = [path.suffix.lower() for path in self.requested]
        for path, suffix in zip(self.requested, suffixes, strict=True):
            if suffix not in SUFFIXES:
                raise MmfishError(f"{path}: tracks are written as {', '.join(SUFFIXES)}.")
            if suffixes.count(suffix) > 1:
                raise MmfishError(f"{path}: a run writes only one {suffix} file.")

    def get_sidecar_path(self, ending: str) -> Path:
        return self.requested[0].with_name(f"{self.requested[0].name}.{ending}")

    @property
    def exports(self) -> list[Path]:
        return [path for path in self.requested if path.suffix.lower() != ".csv"]

    @property
    def tables(self) -> dict[str, Path]:
        names = list_table_names(self.has_regions)
        paths = {name: self.get_sidecar_path(f"{name}.csv") for name in names}
        csv_paths = (path for path in self.requested if path not in self.exports)
        return paths | {"rows": next(csv_paths, paths["rows"])}

    @property
    def all_files(self) -> list[Path]:
        return list(dict.fromkeys([*self.requested, *self.tables.values()]))
