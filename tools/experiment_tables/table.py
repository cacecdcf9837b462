"""Reads a table of experiments: a YAML file whose rows are configs with overrides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import yaml

from mmfish.errors import MmfishError

Options = tuple[tuple[str, Any], ...]  # dotted config keys and their values, applied in order
Overrides = dict[str, Any]
# Overrides, or the name of a group of them in GROUPS_FILE, or a list of either.
SmallOverrides = Overrides | str | list[Overrides | str]
GROUPS_FILE = "small.yml"


class _Loader(yaml.SafeLoader):
    """Parses 1e-3 as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d+[eE][-+]?\d+$"), None)


class _RowSchema(msgspec.Struct, forbid_unknown_fields=True):
    name: Any
    config: str | None = None
    options: Overrides = {}
    small: SmallOverrides | None = None


class _SweepSchema(msgspec.Struct):
    key: str
    values: list[Any]


class _TableSchema(msgspec.Struct, forbid_unknown_fields=True):
    title: Any
    metrics: dict[Any, str] | list[str]
    config: str | None = None
    options: Overrides = {}
    small: SmallOverrides = []
    rows: list[_RowSchema] | None = None
    sweep: dict[Any, _SweepSchema] = {}


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]  # the cells that identify the row, by column heading
    config: Path
    options: Options


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    metrics: dict[str, str]  # metric names by column heading
    rows: list[Row]


def find_table_files(paths: Sequence[Path]) -> list[Path]:
    """Expand each directory in `paths` to the table*.yml files below it."""
    files = []
    for path in paths:
        matches = sorted(path.rglob("table*.yml")) if path.is_dir() else [path]
        if not matches:
            raise MmfishError(f"{path} contains no table*.yml.")
        files += matches
    return files


def read_table(path: Path, small: bool = False) -> Table:
    """Read and validate a table. `small` applies its scaled-down overrides."""
    try:
        table = msgspec.convert(_read_yaml(path), _TableSchema)
        rows = list(_expand_rows(table, path.parent, small))
        if len({tuple(row.cells.values()) for row in rows}) < len(rows):
            raise ValueError("a row name or a sweep value occurs twice.")
    except (OSError, ValueError, msgspec.ValidationError, yaml.YAMLError) as error:
        raise MmfishError(f"Cannot read the table {path}: {error}") from error
    metrics = table.metrics
    return Table(
        name=f"{path.resolve().parent.name}/{path.stem}",
        title=table.title,
        metrics=metrics if isinstance(metrics, dict) else {name: name for name in metrics},
        rows=rows,
    )


def _read_yaml(path: Path) -> Any:
    return yaml.load(path.read_bytes(), _Loader)


def _resolve_group(group: Overrides | str, directory: Path) -> Overrides:
    if isinstance(group, dict):
        return group
    groups = msgspec.convert(_read_yaml(directory / GROUPS_FILE), dict[str, Overrides])
    if group not in groups:
        raise ValueError(f"{directory / GROUPS_FILE} has no group {group!r}.")
    return groups[group]


def _expand_rows(table: _TableSchema, directory: Path, small: bool) -> Iterator[Row]:
    """Yield a row for each combination of a declared row and the sweep values."""
    sweep_keys = [axis.key for axis in table.sweep.values()]
    for row in table.rows if table.rows is not None else [_RowSchema(name=None)]:
        config = row.config or table.config
        if config is None:
            raise ValueError("`config` is required, in the table or in each row.")
        layers = [table.options]
        if small:
            groups = table.small if row.small is None else row.small
            groups = groups if isinstance(groups, list) else [groups]
            layers += [_resolve_group(group, directory) for group in groups]
        options = [option for layer in (*layers, row.options) for option in layer.items()]
        name_cell = {} if table.rows is None else {"Model": str(row.name)}
        for values in product(*(axis.values for axis in table.sweep.values())):
            yield Row(
                cells=name_cell | dict(zip(table.sweep, map(_format_cell, values), strict=True)),
                config=directory / config,
                options=(*options, *zip(sweep_keys, values, strict=True)),
            )


def _format_cell(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
