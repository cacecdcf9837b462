from pathlib import Path
from typing import Annotated, Literal

import typer

from mmfish.cli import stereo_options as stereo
from mmfish.cli.common import (
    OverwriteOption,
    RuntimeOption,
    SchedulerOption,
    WorkersOption,
    exit_with_problems,
)
from mmfish.cli.scales import (
    Board,
    CameraFile,
    Corners,
    MmPerPx,
    create_scale_option,
    parse_number_list,
    parse_scale_options,
)
from mmfish.cli.zero_shot import DetectorOption, SegmenterOption
from mmfish.errors import MmfishError


def measure(
    inputs: Annotated[list[Path], typer.Argument(help="Images, directories, videos or labels.")],
    out: Annotated[Path, typer.Option(help="A .csv file, with one row per fish.")],
    model: Annotated[Path | None, typer.Option(help="A mask or keypoint model.")] = None,
    masks: Annotated[
        bool, typer.Option("--masks", help="The inputs are masks or outlines.")
    ] = False,
    zero_shot: Annotated[
        bool, typer.Option("--zero-shot", help="Outline the fish without a trained model.")
    ] = False,
    mm_per_px: MmPerPx = None,
    grid: Annotated[
        float | None, create_scale_option("A square of the grid around the fish, in mm.", "MM")
    ] = None,
    scales: Annotated[
        Path | None, create_scale_option("A table or labels with each image's scale.", "FILE")
    ] = None,
    board: Board = None,
    corners: Corners = None,
    marker: Annotated[
        float | None, create_scale_option("A square of the printed marker, in mm.", "MM")
    ] = None,
    squares: Annotated[str, create_scale_option("Of another ChArUco board.", "NxM")] = "10x7",
    aruco: Annotated[
        float | None, create_scale_option("The side of one ArUco code, in mm.", "MM")
    ] = None,
    dictionary: Annotated[
        str, create_scale_option("The codes' ArUco dictionary.", "NAME")
    ] = "4X4_50",
    camera: CameraFile = None,
    right: stereo.Right = None,
    side_by_side: stereo.SideBySide = False,
    rectified: stereo.Rectified = False,
    camera_unit: stereo.CameraUnit = None,
    time_offset: stereo.TimeOffset = None,
    export: stereo.Export = None,
    distances: Annotated[
        Path | None, typer.Option(help="Keypoint distances: name,from,to.")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Laws, as `fit-weight` writes them.")] = None,
    species: Annotated[str | None, typer.Option(help="For fish of unknown species.")] = None,
    length_kind: Annotated[
        str | None, typer.Option(help="Which length is measured, such as fork_length.")
    ] = None,
    method: Annotated[
        Literal["line", "paper-line", "min-rectangle", "rectangle"],
        typer.Option(help="How an outline's axis is found."),
    ] = "line",
    min_score: Annotated[float | None, typer.Option(help="Omit fish with a lower score.")] = None,
    fish_size: Annotated[
        float | None, typer.Option(help="Typical fish length in pixels, if unlike training.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(help="A directory for a drawing of each image.")
    ] = None,
    detector: DetectorOption = None,
    segmenter: SegmenterOption = None,
    runtime: RuntimeOption = "auto",
    overwrite: OverwriteOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Measure each fish: length, width, area, heading and weight."""
    from mmfish.apis.measure import measure
    from mmfish.morphometry.marker import Marker

    is_stereo = right is not None or side_by_side
    if not is_stereo and masks + zero_shot + (model is not None) != 1:
        raise MmfishError(
            "Pass either --model MODEL, or --masks if the inputs are masks, or --zero-shot."
        )
    if marker is not None and aruco is not None:
        raise MmfishError("Pass either --marker or --aruco.")
    printed_marker = None
    if marker is not None:
        column_count, row_count = map(int, parse_number_list(squares, 2, "--squares 10x7"))
        printed_marker = Marker(marker, (column_count, row_count), dictionary)
    elif aruco is not None:
        printed_marker = Marker(aruco, None, dictionary)
    lens, rig = (None, camera) if is_stereo else (camera, None)
    scale = parse_scale_options(mm_per_px, board, corners, lens, printed_marker, grid, scales)
    result = measure(
        inputs,
        out,
        model=model,
        zero_shot=zero_shot,
        detector=detector,
        segmenter=segmenter,
        scale=None if is_stereo and not any(vars(scale).values()) else scale,
        camera=rig,
        right=right,
        side_by_side=side_by_side,
        rectified=rectified,
        camera_unit=camera_unit,
        time_offset=time_offset,
        export=export or (),
        distances=distances,
        weights=weights,
        species=species,
        length_kind=length_kind,
        method=method,
        min_score=min_score,
        fish_size=fish_size,
        draw=draw,
        runtime=runtime,
        overwrite=overwrite,
        workers=workers,
        scheduler=scheduler,
    )
    print(result)
    exit_with_problems(result.problems)
