"""The `track` command."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from mmfish.cli.common import (
    OverwriteOption,
    RuntimeOption,
    SchedulerOption,
    WorkersOption,
    exit_with_problems,
)
from mmfish.cli.scales import Board, CameraFile, Corners, MmPerPx, parse_scale_options
from mmfish.errors import MmfishError

logger = logging.getLogger(__name__)

_TABLE_TITLES = {
    "fish": "Per track",
    "group": "Per frame",
    "counts": "Per species",
    "behavior": "Per time bin",
    "zones": "Per zone",
    "crossings": "Per crossing",
    "lines": "Per line",
}


def _create_analysis_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Regions, counts and behaviour")


def track(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] INPUT...",
            help="A model and videos, a frame directory or a camera; or labels or predictions.",
        ),
    ],
    out: Annotated[
        list[Path], typer.Option(help=".csv, COCO .json, MOT .txt or .slp. May be repeated.")
    ],
    fps: Annotated[
        float | None, typer.Option(help="The frame rate; replaces a video's timestamps.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(help="The number of fish, if known; in each arena.")
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(help="The name of the head keypoint. By default names decide, else motion."),
    ] = None,
    draw: Annotated[Path | None, typer.Option(help="An .mp4 video of the tracks.")] = None,
    mm_per_px: MmPerPx = None,
    board: Board = None,
    corners: Corners = None,
    camera: CameraFile = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Ignore detections with a lower score.")
    ] = None,
    fish_size: Annotated[
        float | None,
        typer.Option(
            help="Typical body length in pixels, if unlike training or for single points."
        ),
    ] = None,
    appearance: Annotated[
        bool, typer.Option(help="Use color and contrast to tell fish apart.")
    ] = True,
    reidentify: Annotated[
        bool,
        typer.Option(
            "--reidentify", help="Learn each fish's appearance from the clip, and relink all of it."
        ),
    ] = False,
    keep_ids: Annotated[
        bool, typer.Option("--keep-ids", help="Use the track ids of the labels.")
    ] = False,
    regions: Annotated[
        Path | None, _create_analysis_option("Arenas, ignored regions, zones and lines, as .json.")
    ] = None,
    start: Annotated[
        float | None, _create_analysis_option("Start at this time, in seconds.")
    ] = None,
    end: Annotated[float | None, _create_analysis_option("End before this time.")] = None,
    bin_seconds: Annotated[float, _create_analysis_option("The length of a time bin.")] = 60,
    freezing_speed: Annotated[
        float, _create_analysis_option("A fish is still below this many body lengths per second.")
    ] = 0.2,
    burst_speed: Annotated[
        float, _create_analysis_option("A burst exceeds this many body lengths per second.")
    ] = 8,
    seconds: Annotated[float | None, typer.Option(help="How long to record a camera.")] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard an unfinished run, instead of resuming it.")
    ] = False,
    overwrite: OverwriteOption = False,
    runtime: RuntimeOption = "auto",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Track each fish through a clip, and measure how it swims."""
    from mmfish.apis.track import track

    if draw and draw.suffix.lower() != ".mp4":
        raise MmfishError(f"{draw}: the drawn video is written as .mp4.")
    result = track(
        inputs[0] if len(inputs) > 1 else None,
        inputs[1:] if len(inputs) > 2 else inputs[-1],
        [*out, draw] if draw else out,
        fps=fps,
        count=count,
        head=head,
        scale=parse_scale_options(mm_per_px, board, corners, camera),
        min_score=min_score,
        fish_size=fish_size,
        appearance=appearance,
        reidentify=reidentify,
        keep_ids=keep_ids,
        regions=regions,
        start=start,
        end=end,
        bin_seconds=bin_seconds,
        freezing_speed=freezing_speed,
        burst_speed=burst_speed,
        seconds=seconds,
        restart=restart,
        overwrite=overwrite,
        runtime=runtime,
        workers=workers,
        scheduler=scheduler,
    )
    resumed = ", resumed" if result.resumed else ""
    print(f"{result.tracks} tracks in {result.frames} frames{resumed}: {out[0]}")
    for name, path in result.tables.items():
        if name in _TABLE_TITLES:
            print(f"{_TABLE_TITLES[name]}: {path}")
    if result.metadata.time_unit == "frame":
        logger.warning("The frames have no times, so rates are per frame. Pass --fps for seconds.")
    exit_with_problems(result.problems)
