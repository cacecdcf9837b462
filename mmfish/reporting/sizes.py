"""The section on lengths, weights and other sizes, by species."""

from __future__ import annotations

from itertools import islice

import numpy as np

from mmfish.io.dataframes import find_column
from mmfish.reporting import charts
from mmfish.reporting.blocks import MAX_TABLE_ROWS, Figure, Section, Table, Tile
from mmfish.reporting.formatting import format_count, format_number, pluralize_noun, truncate_name
from mmfish.reporting.reading import SIZE_COLUMN
from mmfish.reporting.sample import Estimate, Sample

MAX_CHARTED_GROUPS = len(charts.COLORS)
MAX_TILED_GROUPS = 3  # one row of tiles
# Bent fish are excluded, so the midline repeats the length. The others are no sizes of a fish.
_OMITTED_SIZES = ("midline", "distance", "length_sd", "range", "reprojection_error")
INTERVAL_HEADER = "95% interval of the mean"


def build_size_section(sample: Sample) -> Section:
    section, rows, columns = Section("Sizes"), [], _list_size_columns(sample)
    header = ["Size", "n", "Mean", INTERVAL_HEADER, "SD", "Median", "Middle half", "Range"]
    if sample.clusters is None:
        header.remove(INTERVAL_HEADER)
    for rank, group in enumerate(sample.groups[:MAX_TABLE_ROWS]):
        for column, (name, unit) in islice(columns.items(), MAX_TABLE_ROWS):
            if (values := sample.get_sizes(column, group.indices)).empty:
                continue
            estimate = sample.estimate_mean(values)
            label = {"length": group.length_label, "weight": "estimated weight"}.get(name, name)
            size = f"{label.capitalize()} ({unit})"
            cells = format_statistics(estimate) | {"Size": size}
            rows.append([group.species, *(cells[key] for key in header)])
            if name not in ("length", "weight"):
                continue
            if len(sample.groups) > 1 or group.species != "fish":
                label += f" of {group.species}"
            if rank < MAX_TILED_GROUPS:
                section.tiles.append(build_mean_tile(f"Mean {label}", estimate, unit, sample))
            if rank < MAX_CHARTED_GROUPS and len(values) > 1:
                is_wide = len(sample.groups) == 1 and "weight_g" not in columns
                # The chart's font may lack the characters of a name that the user typed.
                axis = size if size.isascii() and size.isprintable() else f"{name.title()} ({unit})"
                section.blocks.append(build_histogram(estimate, label, axis, sample, rank, is_wide))
    if not rows:
        reason = "the result has no lengths" if sample.is_included.any() else "all are flagged"
        return Section("Sizes", [f"No fish could be sized: {reason}."])
    section.blocks.append(build_species_table(header, rows))
    if sample.fish["length_kind"].cat.categories.str.endswith("head_to_tail_point").any():
        section.blocks.append(
            "Length runs from the model's head point to its tail point, which may fall short of "
            "the fish's own ends."
        )
    section.blocks.append(_describe_sampling(sample))
    if find_column(sample.fish, "length_sd_mm") and sample.is_included.any():
        section.blocks.append(_describe_stereo_precision(sample))
    if "weight_g" in columns:
        section.blocks.append(_describe_weights(sample))
    return section


def format_statistics(estimate: Estimate) -> dict[str, str]:
    """Return table cells by column header."""
    minimum, lower, median, upper, maximum = np.percentile(estimate.values, [0, 25, 50, 75, 100])
    return {
        "n": f"{len(estimate.values):,}",
        "Mean": estimate.format_values(estimate.mean),
        INTERVAL_HEADER: estimate.format_interval(),
        "SD": estimate.format_values(estimate.standard_deviation),
        "Median": estimate.format_values(median),
        "Middle half": estimate.format_values(lower, upper),
        "Range": estimate.format_values(minimum, maximum),
    }


def build_mean_tile(title: str, estimate: Estimate, unit: str, sample: Sample) -> Tile:
    detail = f"from {format_count(len(estimate.values), sample.noun)}"
    if estimate.has_interval:
        detail = f"95% interval {estimate.format_interval()}, {detail}"
    return Tile(title, estimate.format_values(estimate.mean), detail, unit)


def build_species_table(header: list[str], rows: list[list[str]]) -> Table:
    """Each of `rows` starts with its species. That column is omitted if all are just "fish"."""
    start = int(all(row[0] == "fish" for row in rows))
    shown_rows = [row[start:] for row in rows[:MAX_TABLE_ROWS]]
    return Table(["Species", *header][start:], shown_rows, 2 - start, len(rows))


def build_histogram(
    estimate: Estimate, title: str, axis: str, sample: Sample, rank: int, is_wide: bool = False
) -> Figure:
    labels = axis, pluralize_noun(sample.noun).capitalize()
    uris = charts.plot_histogram(estimate, labels, charts.COLORS[rank], is_wide)
    caption = f"{format_count(len(estimate.values), sample.noun)}. The line is the mean"
    caption += ", and the band its 95% interval." if estimate.has_interval else "."
    return Figure(uris, title[:1].upper() + title[1:], caption, "full" if is_wide else "half")


def _list_size_columns(sample: Sample) -> dict[str, tuple[str, str]]:
    """Return the name and unit of each size column that has values, length and weight first."""
    columns = {f"length_{sample.unit}": ("length", sample.unit), "weight_g": ("weight", "g")}
    for size in filter(None, map(SIZE_COLUMN.fullmatch, sorted(sample.fish))):
        if size["unit"] == sample.unit and size["name"] not in _OMITTED_SIZES:
            unit = f"{sample.unit}²" if size["squared"] else sample.unit
            columns[size[0]] = truncate_name(size["name"].replace("_", " ")), unit
    return {column: names for column, names in columns.items() if find_column(sample.fish, column)}


def _describe_sampling(sample: Sample) -> str:
    if sample.noun == "detection":
        return (
            "These are frames of a recording, so one fish is counted again in each frame that "
            "shows it, and fish that stay long have more weight. No interval can be given. "
            "`mmfish track` counts each fish once."
        )
    limits = "The intervals cover sampling error, not measurement error."
    if sample.noun == "fish":
        return (
            f"{limits} They assume that each fish is pictured once, and widen where the fish of "
            "one picture are similar."
        )
    note = f"Each track counts once, with the median length of its unflagged frames. {limits}"
    if sample.distinct_count < np.count_nonzero(sample.is_included):
        note += (
            " Tracks that start away from the border may be fish that were lost and found again, "
            f"so the intervals assume only {sample.distinct_count:,} different fish."
        )
    if sample.distinct_count > sample.max_count:
        note += " A fish that leaves the picture and returns counts twice."
    return note


def _describe_stereo_precision(sample: Sample) -> str:
    columns = ["length_sd_mm", "range_mm"]
    deviation, distance = sample.fish[sample.is_included].reindex(columns=columns).median()
    return (
        f"Lengths are from a stereo pair. The median length has a standard deviation of "
        f"{format_number(deviation, digits=2)} mm, apart from any error of the calibration, and "
        f"the median range is {format_number(distance / 1000)} m."
    )


def _describe_weights(sample: Sample) -> str:
    note = (
        "Weights are estimated from size by a weight law, not weighed. Their intervals leave out "
        "the error of the law, which more fish do not reduce."
    )
    weights = sample.get_sizes("weight_g", np.flatnonzero(sample.is_included))
    bounds = sample.fish.reindex(index=weights.index, columns=["weight_low_g", "weight_high_g"])
    if len(errors := bounds.div(weights, axis=0).dropna() - 1):
        low, high = errors.median()
        note += (
            f" By the law, 95% of fish weigh from {-low:.0%} less to {high:.0%} more than their "
            "estimate."
        )
    return note
