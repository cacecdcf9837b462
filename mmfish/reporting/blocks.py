"""The building blocks of a page. The template escapes all their text."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_TABLE_ROWS = 100  # keeps the page size independent of the result's
MAX_EXPANDED_ROWS = 20  # a longer table of details starts collapsed


@dataclass
class Tile:
    """A key figure at the top of the page."""

    label: str
    value: str
    detail: str
    unit: str = ""


@dataclass
class Figure:
    uris: Sequence[str]  # the image as a data URI; a wide chart also has one for narrow screens
    title: str
    caption: str = ""
    width: str = "half"  # "full", "half" or "third" of the page
    legend: Sequence[tuple[str, str]] = ()  # color and name


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1  # the later columns hold numbers
    total_row_count: int = 0  # if `rows` is truncated
    collapsed_title: str = ""  # if set, the table is collapsed under it
    colors: Sequence[str] = ()  # of each row's marker in a figure


@dataclass
class Section:
    title: str
    blocks: list[str | Figure | Table] = field(default_factory=list)
    tiles: list[Tile] = field(default_factory=list)


def encode_data_uri(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
