import logging
from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption

logger = logging.getLogger(__name__)
_MAX_SHOWN_PROBLEMS = 10


def convert(
    labels: Annotated[Path, typer.Argument(help="A label file or directory, in any format.")],
    out: Annotated[
        Path, typer.Argument(help="A new directory, or a .json, .slp, .nwb or .tps file.")
    ],
    to: Annotated[
        str,
        typer.Option(
            metavar="FORMAT",
            help="coco, yolo, yolo-pose, yolo-obb, yolo-seg, yolo-box, labelme, deeplabcut, "
            "sleap, nwb, label-studio, dota, tps or masks.",
        ),
    ],
    overwrite: OverwriteOption = False,
) -> None:
    """Write labels in another format, and list what it cannot hold."""
    from mmfish.apis.convert import convert

    result = convert(labels, out, to, overwrite=overwrite)
    for problem in result.problems[:_MAX_SHOWN_PROBLEMS]:
        logger.warning("%s", problem)
    if (hidden_count := len(result.problems) - _MAX_SHOWN_PROBLEMS) > 0:
        logger.warning("and %d more problems, which `mmfish check` lists.", hidden_count)
    kind = "model-labelled images" if result.is_model_labeled else "images"
    print(*result.losses, f"Wrote the labels of {result.images:,} {kind} to {out}.", sep="\n")
