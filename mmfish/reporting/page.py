"""Assembles the sections into one HTML page."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmfish.io.dataframes import find_column
from mmfish.reporting.analysis import build_analysis_sections
from mmfish.reporting.behavior import build_group_section, build_track_section
from mmfish.reporting.biomass import build_biomass_section
from mmfish.reporting.blocks import Section
from mmfish.reporting.counts import build_count_section, format_headline
from mmfish.reporting.exclusions import build_exclusion_section
from mmfish.reporting.formatting import format_count, truncate_name
from mmfish.reporting.positions import build_position_section
from mmfish.reporting.result_set import ResultSet
from mmfish.reporting.sample import Sample
from mmfish.reporting.sizes import build_size_section

_SCALE_WARNINGS = {
    "px": "There is no scale, so sizes are in pixels: a fish nearer the camera looks larger.",
    "mm": "Millimetres from one camera hold only in the calibrated plane. A fish nearer the "
    "camera reads too long, and one further away or tilted reads too short.",
}


@dataclass
class Page:
    title: str
    headline: str
    warnings: list[str]  # shown with the key figures
    sections: list[Section]
    footer: str

    def render_html(self) -> str:
        environment = Environment(
            loader=PackageLoader("mmfish.reporting"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.globals["split_commands"] = re.compile(r"`(mmfish \w+)`").split
        return environment.get_template("page.html").render(vars(self))


def build_page(
    result: ResultSet, title: str | None = None, with_images: bool = True, stock: int | None = None
) -> Page:
    """Build the report. `title` defaults to the result's file name; see `report` for `stock`."""
    sample, metadata, sections = Sample.from_result(result), result.metadata, []
    if len(sample.fish):
        is_from_track = sample.noun == "track" and not result.is_stereo
        sections.append(build_count_section(result, sample))
        sections += build_analysis_sections(result) if is_from_track else []
        sections += [build_size_section(sample), build_biomass_section(sample, stock)]
        if sample.noun != "fish":
            sections.append(build_position_section(result, with_images))
        if is_from_track:
            sections += [build_track_section(sample), build_group_section(result)]
        if with_images:
            from mmfish.reporting.examples import build_example_section

            sections.append(build_example_section(result, sample))
    sections.append(build_exclusion_section(result, sample))
    name = truncate_name(result.path.name)
    footer = f"Made by mmfish {version('mmfish')} from {name}"
    footer += f", a result of `mmfish {metadata.command}`." if result.has_metadata else "."
    if metadata.min_score and not result.is_tracked:
        footer += f" Fish that the model scored under {metadata.min_score:.2g} are not in it."
    sections = [section for section in sections if section.blocks]
    headline = format_headline(result, sample)
    return Page(title or name, headline, _list_warnings(result, sample), sections, footer)


def _list_warnings(result: ResultSet, sample: Sample) -> list[str]:
    warnings = list(result.warnings)
    if not result.metadata.complete:
        warnings.append("The run had not finished, so this covers only part of the input.")
    if problems := result.metadata.problems:
        count = format_count(len(problems), "problem")
        warnings.append(f"Some input could not be read: {count}, listed below.")
    is_metric_stereo = result.is_stereo and sample.unit == "mm"
    if find_column(sample.fish, "length_mm", "length_px") and not is_metric_stereo:
        warnings.append(_SCALE_WARNINGS[sample.unit])
    if sample.noun == "detection" and len(sample.fish):
        warnings.append("The fish were not tracked, so sizes count each one again in every frame.")
    if len(sample.fish) and not result.lists_empty_frames:
        warnings.append("The result does not list the pictures that had no fish.")
    return warnings
