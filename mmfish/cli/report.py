from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption


def report(
    file: Annotated[Path, typer.Argument(help="The output of `predict`, `measure` or `track`.")],
    out: Annotated[Path, typer.Option(help="The .html page to write.")],
    title: Annotated[str | None, typer.Option(help="By default the file name.")] = None,
    pictures: Annotated[bool, typer.Option(help="Embed example photos or frames.")] = True,
    stock: Annotated[int | None, typer.Option(help="The fish in the pen, for its biomass.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Summarize counts, sizes and behaviour on one self-contained HTML page."""
    from mmfish.apis.report import report

    headline = report(file, out, title=title, pictures=pictures, stock=stock, overwrite=overwrite)
    print(headline, f"Report: {out}")
