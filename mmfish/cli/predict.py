from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import (
    ModelArgument,
    OverwriteOption,
    RuntimeOption,
    SchedulerOption,
    WorkersOption,
    exit_with_problems,
)


def predict(
    model: ModelArgument,
    inputs: Annotated[list[Path], typer.Argument(help="Images, directories, videos or labels.")],
    out: Annotated[Path, typer.Option(help="A .csv table, or a .json list of COCO results.")],
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Replaces the calibrated score threshold.")
    ] = None,
    fish_size: Annotated[
        float | None,
        typer.Option(help="The typical fish length in pixels, if it differs from training."),
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(help="A directory for a drawing of each image.")
    ] = None,
    runtime: RuntimeOption = "auto",
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Find the fish in images and videos. Repeat an interrupted command to resume it."""
    from mmfish.apis.predict import predict

    result = predict(
        model,
        inputs,
        out,
        min_score=min_score,
        fish_size=fish_size,
        draw=draw,
        runtime=runtime,
        overwrite=overwrite,
        workers=workers,
        scheduler=scheduler,
    )
    print(f"{result.fish} fish in {result.images} images: {out}")
    exit_with_problems(result.problems)
