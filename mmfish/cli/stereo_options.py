"""The options for a stereo pair."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _create_option(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Stereo")


Right = Annotated[
    list[Path] | None, _create_option("--right", "The right camera's views; INPUTS are the left's.")
]
SideBySide = Annotated[
    bool, _create_option("--side-by-side", "Each frame holds the left and the right view.")
]
Rectified = Annotated[
    bool, _create_option("--rectified", "Match rectified pairs that have no calibration.")
]
CameraUnit = Annotated[
    str | None,
    _create_option("--camera-unit", "mm, cm, m or in, if the calibration states none.", "UNIT"),
]
TimeOffset = Annotated[
    float | None,
    _create_option("--time-offset", "How much later an event is in the right video.", "SECONDS"),
]
Export = Annotated[
    list[str] | None,
    _create_option("--export", "Also write checkem, eventmeasure or viame. Repeatable.", "FORMAT"),
]
