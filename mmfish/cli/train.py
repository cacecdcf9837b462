from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from mmfish.cli.common import ModelOutputOption, OverwriteOption, exit_with_problems, print_metrics

ExamplesOption = Annotated[
    Path | None,
    typer.Option(help="The directory for the best and worst frames. By default OUT-examples."),
]


def _create_override_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Overrides of what the labels imply")


def train(
    labels: Annotated[Path, typer.Argument(help="A label file or directory, in any format.")],
    out: ModelOutputOption,
    val: Annotated[Path | None, typer.Option(help="Labels to validate on.")] = None,
    model: Annotated[str | None, typer.Option(help="By default the labels decide.")] = None,
    minutes: Annotated[float, typer.Option(help="The time budget of the whole command.")] = 10,
    init: Annotated[Path | None, typer.Option(help="A model to fine-tune.")] = None,
    images: Annotated[int | None, typer.Option(help="Train on only the first N images.")] = None,
    head: Annotated[str | None, _create_override_option("The head keypoint's name.")] = None,
    tail: Annotated[str | None, _create_override_option("The tail keypoint's name.")] = None,
    pairs: Annotated[
        str | None, _create_override_option("Flip pairs: left:right,left:right or none.")
    ] = None,
    mirror: Annotated[
        bool | None, _create_override_option("Whether images may be flipped.")
    ] = None,
    fish_size: Annotated[
        float | None, _create_override_option("The median fish length in pixels.")
    ] = None,
    scale: Annotated[
        float | None, _create_override_option("The resize factor of the images.")
    ] = None,
    pretrained: Annotated[bool, typer.Option(help="Start from ImageNet weights.")] = True,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="Where to train.")
    ] = "auto",
    amp: Annotated[bool, typer.Option("--amp", help="Mixed precision, on a GPU.")] = False,
    seed: int = 0,
    examples: ExamplesOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a model on labelled images. Repeat the command to resume."""
    from mmfish.apis.train import Overrides, train

    flip_pairs = None
    if pairs is not None:
        pair_texts = [] if pairs.lower() == "none" else pairs.split(",")
        flip_pairs = [[name.strip() for name in pair.split(":")] for pair in pair_texts]
    result = train(
        labels,
        out,
        val=val,
        model=model,
        minutes=minutes,
        init=init,
        images=images,
        overrides=Overrides(head, tail, flip_pairs, mirror, fish_size, scale),
        pretrained=pretrained,
        device=device,
        amp=amp,
        seed=seed,
        examples=examples,
        overwrite=overwrite,
    )
    print_metrics(result)
    print(f"The model is in {out}.")
    exit_with_problems(result.problems)
