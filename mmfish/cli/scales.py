"""The options that convert pixels to millimeters."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmfish.errors import MmfishError

if TYPE_CHECKING:
    from mmfish.morphometry.marker import Marker
    from mmfish.morphometry.scale_source import ScaleSource


def create_scale_option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Scale")


MmPerPx = Annotated[
    float | None, create_scale_option("For a camera that looks straight down.", "X")
]
Board = Annotated[str | None, create_scale_option("A board's sides in mm, as 560x400.", "WxH")]
Corners = Annotated[
    str | None,
    create_scale_option("Its consecutive corners, the first two along W.", "'X,Y X,Y X,Y X,Y'"),
]
CameraFile = Annotated[
    Path | None, create_scale_option("A calibration by `mmfish calibrate` or OpenCV.", "FILE")
]


def parse_scale_options(
    mm_per_px: float | None,
    board: str | None,
    corners: str | None,
    camera: Path | None,
    marker: Marker | None = None,
    grid: float | None = None,
    scales: Path | None = None,
) -> ScaleSource:
    """Parse the scale options."""
    from mmfish.morphometry.camera_files import read_camera
    from mmfish.morphometry.scale_source import ScaleSource

    return ScaleSource.from_options(
        mm_per_px,
        parse_number_list(board, 2, "--board 560x400") if board else None,
        parse_number_list(corners, 8, "--corners '40,30 1100,35 1110,800 30,790'")
        if corners
        else None,
        marker,
        read_camera(camera) if camera else None,
        grid,
        scales,
    )


def parse_number_list(text: str, count: int, example: str) -> list[float]:
    parts = re.split(r"[\s,;xX]+", text.strip())
    if len(parts) != count or not all(re.fullmatch(r"-?\d{1,9}(\.\d*)?", part) for part in parts):
        raise MmfishError(f"{text!r} is not {count} numbers, as in {example}.")
    return list(map(float, parts))
