"""Formats numbers, names and paths for the page."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable

MAX_NAME_LENGTH = 80  # of a species, flag or column name: about two lines of a table cell
_MAX_PATH_LENGTH = 300  # more than the 255 characters of a file name


def format_number(value: float, reference: float | None = None, digits: int = 3) -> str:
    """Use the decimals that give `reference`, by default `value`, `digits` significant digits."""
    if not math.isfinite(value):
        return "\N{EN DASH}"
    magnitude = abs(value if reference is None else reference)
    decimals = digits - 1 - math.floor(math.log10(magnitude)) if 0 < magnitude < math.inf else 0
    return f"{round(value, 4) + 0:,.{min(max(decimals, 0), 3)}f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else pluralize_noun(noun)}"


def pluralize_noun(noun: str) -> str:
    return noun if noun == "fish" else f"{noun}s"


def truncate_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    half = max_length // 2
    return name if len(name) <= max_length else f"{name[:half]}…{name[-half:]}"


def shorten_paths(paths: Iterable[str], min_depth: int = 1) -> dict[str, str]:
    """Map each path to its file name, with as many directories as tell it from the others.

    A URL becomes "camera", because it may contain a password. `min_depth` is the least number of
    path components to keep.
    """
    names, pending, depth = {}, set(paths), min_depth
    while pending:
        paths_by_suffix = defaultdict(list)
        for path in pending:
            parts = ["camera"] if "://" in path else re.split(r"[/\\]", path)
            paths_by_suffix["/".join(parts[-depth:])].append((path, len(parts) > depth))
        pending, depth = set(), depth + 1
        for suffix, group in paths_by_suffix.items():
            for path, has_more_parts in group:
                names[path] = truncate_name(suffix, _MAX_PATH_LENGTH)
                if has_more_parts and len(group) > 1:
                    pending.add(path)
    return names
