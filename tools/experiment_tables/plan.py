"""Expands tables into training runs. Rows with identical configs share a run."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.config import Config

from experiment_tables.results import Record
from experiment_tables.table import Options, Row, find_table_files, read_table
from mmfish.errors import MmfishError

# The metrics that `measure_cost` provides. All others come from the test loop.
COST_METRICS = frozenset({"parameters", "GFLOPs", "ms"})


@dataclass
class Run:
    key: str  # hash of the config, the seed and the label files
    config: dict[str, Any]
    metrics: set[str] = field(default_factory=set)
    table_entries: list[Record] = field(default_factory=list)  # the table rows that report this run


def plan_runs(paths: Sequence[Path], small: bool, seed_count: int, options: Options) -> list[Run]:
    """Return the runs ordered by seed, so that an interrupted job leaves complete tables.

    Args:
        paths: Table files, or directories that contain them.
        small: Apply the scaled-down overrides.
        seed_count: The number of runs per row.
        options: Overrides for every row, applied last.
    """
    tables = [read_table(path, small) for path in find_table_files(paths)]
    setting = ", ".join(
        ["Scaled down" if small else "Full size"]
        + ([] if "labels" in dict(options) else ["on the config's own data"])
        + [f"`{key}={value}`" for key, value in options]
    )
    runs: dict[str, Run] = {}
    versions: dict[tuple[str, int], str] = {}  # the version of a row is the key of its first seed
    for seed in range(seed_count):
        for table in tables:
            for row_index, row in enumerate(table.rows):
                config = build_row_config(row, (*options, ("randomness.seed", seed)))
                label_stats = [
                    _stat_label_files(config.get(name)) for name in ("labels", "val_labels")
                ]
                key = hashlib.sha256(repr((config, label_stats)).encode()).hexdigest()[:12]
                run = runs.setdefault(key, Run(key, config))
                run.metrics |= set(table.metrics.values())
                table_fields = {"table": table.name, "title": table.title, "setting": setting}
                row_fields = {
                    "columns": table.metrics,
                    "place": row_index,
                    "row": row.cells,
                    "seed": seed,
                }
                version = versions.setdefault((table.name, row_index), key)
                run.table_entries.append(table_fields | row_fields | {"version": version})
    return list(runs.values())


def build_row_config(row: Row, options: Options = ()) -> dict[str, Any]:
    """Return the config of `row`, with its overrides and then `options` applied."""
    try:
        config = copy.deepcopy(_load_config(row.config.resolve()))
        for key, value in (*row.options, *options):
            config.merge_from_dict({key: copy.deepcopy(value)})
    except Exception as error:  # a config is Python code, so it can raise any exception
        name = ", ".join(row.cells.values())
        raise MmfishError(
            f"Cannot build the config for row {name!r} of {row.config}: {error}"
        ) from error
    return config.to_dict()


@cache
def _load_config(path: Path) -> Config:
    return Config.fromfile(path, import_custom_modules=False)


def _stat_label_files(labels: Any) -> list[tuple[int, int]]:
    """Return the size and modification time of each label file, to invalidate stale results."""
    if labels is None:
        return []
    path = Path(str(labels))
    if not path.exists():
        raise MmfishError(f"The labels {path} do not exist.")
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
