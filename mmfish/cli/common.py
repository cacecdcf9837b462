"""Options and output that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from mmfish.training.validation.base import EvaluationResult

ModelArgument = Annotated[Path, typer.Argument(help="A model directory.")]
ModelOutputOption = Annotated[Path, typer.Option(help="The model directory to write.")]
OverwriteOption = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace an output even if it was edited or mmfish did not write it."
    ),
]
RuntimeOption = Annotated[
    Literal["auto", "openvino", "onnxruntime", "cuda"], typer.Option(help="The inference backend.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, help="Local processes for many videos. By default one per core."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Spread videos over a Dask cluster: its address or scheduler file."
    ),
]


def print_metrics(evaluation: EvaluationResult) -> None:
    for name, value in {**evaluation.metrics, "min_score": evaluation.min_score}.items():
        print(f"{name:<18}{value:.3f}")
    if evaluation.species:
        print(f"\n{evaluation.species.format_tables()}")


def exit_with_problems(problems: Sequence[str]) -> None:
    for problem in problems:
        print(f"mmfish: {problem}", file=sys.stderr)
    raise typer.Exit(1 if problems else 0)
