import csv

import pytest

from mmfish.reporting import charts
from mmfish.reporting.blocks import Figure, Table
from mmfish.reporting.page import build_page
from mmfish.reporting.result_set import read_result_set


@pytest.fixture
def write_csv(tmp_path):
    """Write rows, given as dicts, to a CSV file."""

    def write_rows(rows, name="fish.csv"):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return write_rows


class PageContent:
    """The blocks of a page, indexed for assertions."""

    def __init__(self, page):
        self.page, self.headline = page, page.headline
        self.tiles = {tile.label: tile for section in page.sections for tile in section.tiles}
        blocks = [block for section in page.sections for block in section.blocks]
        paragraphs = [block for block in blocks if isinstance(block, str)]
        self.text = " ".join(page.warnings + paragraphs)
        self.figures = {block.title: block for block in blocks if isinstance(block, Figure)}
        self.tables = [block for block in blocks if isinstance(block, Table)]

    def get_rows(self, column):
        """Return the rows, as dicts, of the tables that have `column`."""
        tables = [table for table in self.tables if column in table.header]
        return [dict(zip(table.header, row, strict=True)) for table in tables for row in table.rows]


@pytest.fixture
def read_page(monkeypatch):
    """Build a page without rendering charts: a chart's `uris` are its positional arguments."""

    def build_content(path, **options):
        with monkeypatch.context() as patch:
            for name in ("histogram", "time_series", "occupancy", "trajectories"):
                patch.setattr(charts, f"plot_{name}", lambda *arguments, **_: arguments)
            return PageContent(build_page(read_result_set(path), **options))

    return build_content
