from pathlib import Path
from typing import Annotated

import typer


def review(
    labels: Annotated[Path, typer.Argument(help="Photos, a video, labels, predictions or tracks.")],
    corrections: Annotated[
        list[Path] | None,
        typer.Option(help="Import labels corrected in Labelme or SLEAP, or an earlier review."),
    ] = None,
    video: Annotated[
        Path | None, typer.Option(help="The video or images of tracks, if they were moved.")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(help="Draw regions and counting lines into this .json file.")
    ] = None,
    rulers: Annotated[
        Path | None, typer.Option(help="Draw a ruler line on each photo, into this directory.")
    ] = None,
    serve: Annotated[bool, typer.Option(help="Serve the page, or only print the status.")] = True,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 0,
    minutes: Annotated[float, typer.Option(help="The time budget of the Train button.")] = 2,
    segmenter: Annotated[
        str | None, typer.Option(help="SAM or SAM 2, which outlines a clicked fish.")
    ] = None,
) -> None:
    """Label images, or accept, correct and discard labels, on a local page."""
    from mmfish.apis.review import DEFAULT_SEGMENTER, review

    review(
        labels,
        corrections=corrections or (),
        video=video,
        regions=regions,
        rulers=rulers,
        serve=serve,
        browser=browser,
        port=port,
        minutes=minutes,
        segmenter=segmenter or DEFAULT_SEGMENTER,
    )
