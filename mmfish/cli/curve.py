from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption


def curve(
    labels: Annotated[Path, typer.Argument(help="A label file or directory, in any format.")],
    out: Annotated[
        Path, typer.Option(help="The directory for the models, the table and the plot.")
    ],
    val: Annotated[Path | None, typer.Option(help="Labels to validate on.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Repeat it to compare models.")] = None,
    images: Annotated[
        list[int] | None, typer.Option(help="Repeat it for each size. By default 10, 20 to 90.")
    ] = None,
    minutes: Annotated[float, typer.Option(help="For each model at each size.")] = 10,
    seed: int = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Plot accuracy against the number of labelled images. Repeat the command to resume."""
    from mmfish.apis.curve import DEFAULT_SIZES, curve

    curve(
        labels,
        out,
        val=val,
        models=model or (),
        sizes=images or DEFAULT_SIZES,
        minutes=minutes,
        seed=seed,
        overwrite=overwrite,
    )
    print(f"The curve is in {out / 'curve.png'} and {out / 'curve.csv'}.")
