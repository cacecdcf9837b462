"""The section on flagged fish, empty images and unreadable input."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd

from mmfish.morphometry.flags import FLAG_DESCRIPTIONS, is_excluded, parse_flags
from mmfish.reporting.blocks import MAX_TABLE_ROWS, Section, Table, Tile
from mmfish.reporting.formatting import format_count, pluralize_noun, shorten_paths, truncate_name
from mmfish.reporting.result_set import ResultSet
from mmfish.reporting.sample import Sample


def build_exclusion_section(result: ResultSet, sample: Sample) -> Section:
    section, frames = Section("Flagged and left out"), result.frames
    if len(sample.fish):
        _add_flag_blocks(section, result, sample)
    empty = frames.index[(frames["fish_count"] == 0) & frames["frame"].isna()]
    if len(empty):
        rows = [[result.format_frame_name(index)] for index in empty[:MAX_TABLE_ROWS]]
        title = f"{format_count(len(empty), 'picture')} without fish"
        section.blocks.append(Table(["Picture"], rows, 1, len(empty), title))
    if problems := result.metadata.problems:
        # A message starts with its file, which gets as many directories as the other files need.
        depth = max((name.count("/") for name in result.image_names.values()), default=0) + 1
        messages = shorten_paths(problems[:MAX_TABLE_ROWS], depth)
        rows = [
            ["A camera could not be read." if "://" in problem else messages[problem]]
            for problem in problems[:MAX_TABLE_ROWS]
        ]
        section.blocks.append(Table(["What could not be read"], rows, 1, len(problems)))
    return section


def _add_flag_blocks(section: Section, result: ResultSet, sample: Sample) -> None:
    excluded, blocks = np.flatnonzero(~sample.is_included), section.blocks
    if len(excluded):
        count = f"{len(excluded):,} of {format_count(len(sample.fish), sample.noun)}"
        percentage = _format_percentage(len(excluded) / len(sample.fish))
        section.tiles.append(Tile("Left out of the sizes", percentage, f"{count}, for their flags"))
        blocks.append(
            f"{count} {'is' if len(excluded) == 1 else 'are'} left out of the sizes. Large fish "
            "are cut or touched more often than small ones, so the sizes may be biased low."
        )
    else:
        blocks.append(f"No {sample.noun} is left out for a flag.")
    has_length = sample.fish[f"length_{sample.unit}"] > 0
    if has_length.any() and (missing_count := int((sample.is_included & ~has_length).sum())):
        blocks.append(f"No length in {sample.unit}: {format_count(missing_count, sample.noun)}.")
    if result.metadata.command == "predict":
        blocks.append(
            "`mmfish predict` does not flag bent or touching fish, so they are in the sizes. "
            "`mmfish measure` leaves them out."
        )
    elif not result.has_flags:
        blocks.append("The result has no flags, so cut, bent and touching fish are in the sizes.")
    blocks += _build_flag_tables(sample.fish["flags"], pluralize_noun(sample.noun))
    if result.is_tracked:
        if flagged_count := result.rows["is_excluded"].sum():
            blocks.append(
                f"{flagged_count:,} of the {format_count(len(result.rows), 'detection')} within "
                "the tracks are flagged, and are not used for their track's length."
            )
        blocks += _build_flag_tables(result.rows["flags"], "detections")
    elif len(excluded):
        rows = [
            [result.format_fish_name(index), truncate_name(result.rows["flags"][index])]
            for index in excluded[:MAX_TABLE_ROWS]
        ]
        blocks.append(Table(["Fish", "Flags"], rows, 2, len(excluded), "Which were left out"))


def _build_flag_tables(cells: pd.Series, noun: str) -> list[Table]:
    """Return a table of flag counts, or no table if there are no flags."""
    counts = Counter[str]()
    for cell, count in cells.value_counts().items():
        counts += Counter(dict.fromkeys(parse_flags(str(cell)), count))
    rows = [
        [
            truncate_name(flag),
            FLAG_DESCRIPTIONS.get(flag, "Added to the table afterwards"),
            "Left out" if is_excluded([flag]) else "Kept",
            f"{count:,}",
            _format_percentage(count / len(cells)),
        ]
        for flag, count in sorted(counts.items(), key=lambda x: (-x[1], x[0]))[:MAX_TABLE_ROWS]
    ]
    header = ["Flag", "Meaning", "In the sizes", noun.capitalize(), "Share"]
    return [Table(header, rows, 3, len(counts))] if rows else []


def _format_percentage(fraction: float) -> str:
    return "<1%" if fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"
