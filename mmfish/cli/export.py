from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import ModelOutputOption, OverwriteOption, exit_with_problems, print_metrics
from mmfish.cli.train import ExamplesOption


def export(
    config: Annotated[Path, typer.Argument(help="The config that was trained.")],
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint of tools/train.py.")],
    out: ModelOutputOption,
    val: Annotated[Path | None, typer.Option(help="Labels to calibrate the threshold on.")] = None,
    examples: ExamplesOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a model directory from a checkpoint."""
    from mmfish.apis.export import export

    result = export(config, checkpoint, out, val, overwrite, examples=examples)
    if result:
        print_metrics(result)
    print(f"The model is in {out}.")
    exit_with_problems(result.problems if result else [])
