from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption


def marker(
    out: Annotated[Path, typer.Option(help="A .pdf or .png file.")] = Path("marker.pdf"),
    square_mm: Annotated[
        float, typer.Option(help="The side of a square; 24 fits A4 and Letter.")
    ] = 24.0,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the marker to print and lay beside the fish."""
    from mmfish.apis.marker import marker

    marker(out, square_mm=square_mm, overwrite=overwrite)
    print(f"Print {out} at 100%, check it with a ruler, and measure with --marker {square_mm:g}.")
