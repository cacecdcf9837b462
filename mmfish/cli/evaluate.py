import json
from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import ModelArgument, RuntimeOption, exit_with_problems, print_metrics


def evaluate(
    model: ModelArgument,
    labels: Annotated[Path, typer.Argument(help="Labels. Of a set with splits, its val split.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON.")] = False,
    include_training: Annotated[
        bool, typer.Option("--include-training", help="Also score the model's training images.")
    ] = False,
    runtime: RuntimeOption = "auto",
) -> None:
    """Score a model on labelled images that did not train it."""
    from mmfish.apis.evaluate import evaluate

    result = evaluate(model, labels, runtime, include_training=include_training)
    if as_json:
        species = {"species": vars(result.species)} if result.species else {}
        print(json.dumps({**result.metrics, "min_score": result.min_score, **species}))
    else:
        print_metrics(result)
    exit_with_problems(result.problems)
