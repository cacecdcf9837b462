from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption
from mmfish.cli.scales import parse_number_list
from mmfish.cli.stereo_options import Right, SideBySide, TimeOffset
from mmfish.errors import MmfishError


def calibrate(
    inputs: Annotated[list[Path], typer.Argument(help="Photos or videos of a board, tilted.")],
    out: Annotated[Path, typer.Option(help="The camera file, for `measure --camera`.")],
    checkerboard: Annotated[
        str | None, typer.Option(help="The inner corners of a plain checkerboard.", metavar="NxM")
    ] = None,
    square_mm: Annotated[float | None, typer.Option(help="The side of a square.")] = None,
    squares: Annotated[
        str | None, typer.Option(help="The squares of another ChArUco board.", metavar="NxM")
    ] = None,
    dictionary: Annotated[str | None, typer.Option(help="Its ArUco dictionary.")] = None,
    fisheye: Annotated[bool, typer.Option("--fisheye", help="Fit the fisheye model.")] = False,
    right: Right = None,
    side_by_side: SideBySide = False,
    time_offset: TimeOffset = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Calibrate a camera or a stereo pair from a checkerboard or the printed marker."""
    from mmfish.apis.calibrate import calibrate
    from mmfish.morphometry.marker import DICTIONARY, SQUARES, Marker

    marker = None
    if squares or dictionary:
        if checkerboard or square_mm is None:
            raise MmfishError("--squares and --dictionary need --square-mm, and no --checkerboard.")
        counts = _parse_counts(squares, "--squares 10x7") if squares else SQUARES
        marker, square_mm = Marker(square_mm, counts, dictionary or DICTIONARY), None
    result = calibrate(
        inputs,
        out,
        right=right,
        side_by_side=side_by_side,
        checkerboard=_parse_counts(checkerboard, "--checkerboard 9x6") if checkerboard else None,
        square_mm=square_mm,
        marker=marker,
        fisheye=fisheye,
        time_offset=time_offset or 0.0,
        overwrite=overwrite,
    )
    print(f"{result}\nWrote {out}.")


def _parse_counts(text: str, example: str) -> tuple[int, int]:
    column_count, row_count = map(int, parse_number_list(text, 2, example))
    return column_count, row_count
