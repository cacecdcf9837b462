from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import print_metrics


def demo(
    out: Annotated[Path, typer.Option(help="The output directory.")] = Path("mmfish-demo"),
    minutes: Annotated[float, typer.Option(help="The training time budget.")] = 2.5,
) -> None:
    """Render fish, train on them, then predict, measure, track and report."""
    from mmfish.apis.demo import demo

    print_metrics(demo(out, minutes))
    print(f"Look at the pictures in {out / 'drawn'}, and open {out / 'report.html'}.")
