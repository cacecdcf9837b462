from pathlib import Path
from typing import Annotated, Literal

import typer

from mmfish.cli.common import OverwriteOption, exit_with_problems
from mmfish.cli.zero_shot import DetectorOption, SegmenterOption, create_zero_shot_option


def label(
    inputs: Annotated[list[Path], typer.Argument(help="Videos, images, directories or boxes.")],
    out: Annotated[Path, typer.Option(help="A new directory for the frames and their labels.")],
    frames: Annotated[
        int | None, typer.Option(min=1, help="The most frames to label: 100, or all with boxes.")
    ] = None,
    route: Annotated[
        Literal["auto", "background", "zero-shot", "boxes"],
        typer.Option(help="By default boxes for a set of boxes, background for a fixed camera."),
    ] = "auto",
    model: Annotated[Path | None, typer.Option(help="Label with this trained model.")] = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Score threshold of the detector or model.")
    ] = None,
    check_minutes: Annotated[
        float | None,
        typer.Option(min=0, help="Training time of the head-direction check; 0 for none."),
    ] = None,
    prompt: Annotated[str, create_zero_shot_option("What the detector looks for.")] = "fish",
    detector: DetectorOption = None,
    segmenter: SegmenterOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Label varied frames of footage, or outline boxes. Repeat the command to resume."""
    from mmfish.apis.label import label
    from mmfish.autolabel.routes import DEFAULT_DETECTOR, DEFAULT_SEGMENTER

    result = label(
        inputs,
        out,
        frames=frames,
        route=route,
        model=model,
        prompt=prompt,
        detector=detector or DEFAULT_DETECTOR,
        segmenter=segmenter or DEFAULT_SEGMENTER,
        min_score=min_score,
        check_minutes=check_minutes,
        overwrite=overwrite,
    )
    crowd = result.labels.concatenate_fish().crowd
    split_directory = out / "train"
    review_path = split_directory if "boxes" in result.routes and split_directory.is_dir() else out
    print(
        f"{(~crowd).sum():,} model-labelled fish and {crowd.sum():,} crowd regions in "
        f"{len(result.labels.frames):,} frames. Look through them with: mmfish review {review_path}"
    )
    exit_with_problems(result.problems)
