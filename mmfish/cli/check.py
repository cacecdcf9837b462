import json
from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption, exit_with_problems


def check(
    labels: Annotated[Path, typer.Argument(help="A label file or directory, in any format.")],
    val: Annotated[Path | None, typer.Option(help="Validation labels to compare with.")] = None,
    sheet: Annotated[
        Path | None, typer.Option(help="The contact sheet.", show_default="mmfish-check.jpg")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every finding as JSON.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Summarize a label set and rank its suspected errors. Exits 1 if a split is unusable."""
    from rich.console import Console

    from mmfish.apis.check import check
    from mmfish.checking.sheet import write_contact_sheet

    with Console(stderr=True).status("Checking the labels and images"):
        report = check(labels, val)
    if not as_json:
        print(report.to_text())
    sheet = write_contact_sheet(report, sheet, overwrite)
    if as_json:
        print(json.dumps(report.to_dict() | {"sheet": sheet and str(sheet)}, indent=1))
    elif sheet:
        print(f"\nContact sheet: {sheet}")
    exit_with_problems(report.errors)
